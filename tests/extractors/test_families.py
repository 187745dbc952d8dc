"""Families of models that users name, at a tiny size, and the refusal of a network whose output is of no use."""

import json
import random
from dataclasses import replace

import cv2
import numpy as np
import pytest
import sentencepiece
import tiny
import torch
import transformers
from running import load, values
from safetensors.torch import load_file, save_file

from erc_platform.errors import UserError
from erc_platform.extractors import Commonsense, FaceCnn3d, FaceFrames, Knowledge, Spectrogram, Speech, Text, Tokens
from erc_platform.extractors.base import Row, Turn
from erc_platform.extractors.text.architectures import is_decoder
from erc_platform.extractors.video.faces import decode_crop
from erc_platform.pretrained import locate
from erc_platform.recipe import load_recipe
from erc_platform.training.encoder import EncoderTrainer
from erc_platform.training.encoder_job import EncoderJob
from erc_platform.training.encoder_models import write_weights

SHAPE = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
DECODER = {**SHAPE, "num_key_value_heads": 2, "head_dim": 8, "initializer_range": 0.2, "pad_token_id": 0}
LINES = ["well I know", "well no, why you really"]


def write_sentencepiece(file):
    """The only tokenizer file that DeBERTa-v3's repositories have."""
    draw = random.Random(0)
    lines = [" ".join(draw.choices([*tiny.WORDS, "neutral joy sadness anger ABC:,"], k=5)) for _ in range(100)]
    pieces = {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
    ids = {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3}
    with file.open("wb") as stream:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines), model_writer=stream, vocab_size=50, minloglevel=2, **pieces, **ids
        )


def write_text_model(folder, name):
    """`name` is the class that it is saved from."""
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    if name.startswith("Deberta"):
        folder.mkdir()
        write_sentencepiece(folder / "spm.model")
        relative = {"relative_attention": True, "position_buckets": 16, "pos_att_type": ["p2c", "c2p"]}
        kind(kind.config_class(vocab_size=64, initializer_range=0.2, **relative, **SHAPE)).save_pretrained(folder)
        return folder
    size = tiny.write_vocabulary(folder, ["<|endoftext|>"])
    transformers.GPT2Tokenizer.from_pretrained(folder).save_pretrained(folder)
    if name.startswith("T5"):
        settings = {"vocab_size": size, "d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 2}
    elif name.startswith("Bart"):
        sides = {"layers": 2, "attention_heads": 2, "ffn_dim": 32}
        settings = {f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in sides.items()}
        settings |= {"vocab_size": size, "d_model": 16}
    elif name == "Gemma3ForConditionalGeneration":
        settings = {"text_config": {"vocab_size": size, **DECODER}, "mm_tokens_per_image": 4}
        settings["vision_config"] = {**SHAPE, "image_size": 8, "patch_size": 4}
    else:
        settings = {"vocab_size": size, **DECODER, "tie_word_embeddings": name.startswith(("Qwen2", "Gemma"))}
    kind(kind.config_class(**settings)).save_pretrained(folder)
    return folder


def job_of(folder, manifest, *overrides):
    settings = [f"features.text={{model: {folder}, context: utterance}}", "compute.precision=fp32", *overrides]
    recipe = load_recipe("llm-small", ["finetune.text={epochs: 1, learning_rate: 0.01}", *settings])
    return EncoderJob.of(recipe, "text", locate({"": str(folder)})[""], manifest)


def edit_weights(folder, change):
    weights = load_file(folder / "model.safetensors")
    save_file({name: change(value) for name, value in weights.items()}, folder / "model.safetensors")


@pytest.mark.parametrize(
    "name",
    ["DebertaV2Model", "T5ForConditionalGeneration", "T5EncoderModel", "BartModel", "Gemma3ForConditionalGeneration"],
)
def test_a_frozen_model_gives_the_mean_of_transformers_own_states(name, tmp_path):
    folder = write_text_model(tmp_path / "model", name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    network = getattr(transformers, name).from_pretrained(folder)
    expected = []
    for line in LINES:
        ids = tokenizer(line, return_tensors="pt")["input_ids"]
        if network.config.is_encoder_decoder:
            states = network(ids, decoder_input_ids=ids).encoder_last_hidden_state
        else:
            states = network(ids, output_hidden_states=True).hidden_states[-1]
        expected.append(states[0].mean(dim=0).detach())
    turns = [Turn(text=line) for line in LINES]
    np.testing.assert_allclose(values(Text(model=str(folder), layers=1), turns), torch.stack(expected), atol=1e-4)
    assert values(Tokens(model=str(folder)), turns)[0].shape[1] == 16


@pytest.mark.parametrize(
    ("name", "pooling", "lora"),
    [
        ("MistralModel", "query", "null"),
        ("Qwen2Model", "query", "{rank: 2}"),
        ("LlamaForSequenceClassification", "query", "{rank: 2}"),
        ("Gemma3ForConditionalGeneration", "query", "{rank: 2}"),
        ("Gemma3ForConditionalGeneration", "query", "null"),
        ("T5ForConditionalGeneration", "mean", "{rank: 2}"),
        ("T5ForConditionalGeneration", "mean", "null"),
        ("BartModel", "mean", "null"),
        ("DebertaV2Model", "first", "null"),
    ],
)
def test_each_family_is_fine_tuned_and_its_features_are_what_it_learnt(name, pooling, lora, manifest, store, tmp_path):
    job = job_of(write_text_model(tmp_path / "model", name), manifest, f"finetune.text.lora={lora}")
    assert job.pooling == pooling
    trainer = EncoderTrainer(job)
    write_weights(job, *trainer.fit(), tmp_path / "weights")
    expected = torch.cat(list(map(trainer.model.eval(), trainer.dev)))[:, 0].sort().values

    settings = [f"features.text={{model: {tmp_path / 'weights'}, context: null}}", "compute.precision=fp32"]
    spec = tiny.extract_here(load_recipe("llm-small", settings), manifest, store)["text"]
    rows = [row.columns["values"] for d in manifest.split("dev").dialogues for row in store.read_rows(spec, d)]
    torch.testing.assert_close(trainer.model.head(torch.tensor(rows))[:, 0].sort().values, expected, atol=1e-4, rtol=0)
    assert np.std(rows, axis=0).max() > 1e-3


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in ("Mistral", "Qwen2", "GPT2", "OPT", "Gemma3Text", "Bert", "Electra", "DebertaV2")),
        ("Bert", {"is_decoder": True}),
        ("Gemma3Text", {"use_bidirectional_attention": True}),
    ],
)
def test_a_decoder_is_a_network_whose_first_token_sees_no_other(name, settings, tmp_path):
    config = getattr(transformers, f"{name}Config")(vocab_size=10, word_embed_proj_dim=16, **DECODER, **settings)
    network = transformers.AutoModel.from_config(config).eval()
    network.save_pretrained(tmp_path)
    first, second = network(input_ids=torch.tensor([[1, 2, 3], [1, 4, 5]])).last_hidden_state[:, 0]
    assert is_decoder(tmp_path) == torch.allclose(first, second, atol=1e-6)


def test_a_decoder_is_never_pooled_at_its_first_token_even_if_a_store_has_such_rows(manifest, store, tmp_path):
    folder = write_text_model(tmp_path / "model", "MistralModel")
    with pytest.raises(UserError, match="pooling=first cannot"):
        job_of(folder, manifest, "features.text.pooling=first")
    with pytest.raises(UserError, match="pooling=first cannot"):
        Knowledge(pooling="first").settled({"model": folder})
    with pytest.raises(UserError, match="the same output for different inputs"):
        EncoderTrainer(replace(job_of(folder, manifest), pooling="first"))

    # Version 0.2.0 wrote such Weights. Planning refuses them, before it looks in the store.
    record = {"format_version": 1, "context": "utterance", "pooling": "first"}
    (folder / "weights.json").write_text(json.dumps(record))
    with pytest.raises(UserError, match="train again"):
        tiny.tasks(load_recipe("m2er-text-small", [f"features.text.model={folder}"]), manifest, store, ["text"])


@pytest.fixture(scope="module")
def masked_autoencoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mae")
    torch.manual_seed(0)
    config = transformers.ViTMAEConfig(image_size=32, patch_size=8, initializer_range=0.2, **SHAPE)
    transformers.ViTMAEModel(config).save_pretrained(folder)
    transformers.ViTImageProcessor().save_pretrained(folder)
    return folder


def test_a_masked_autoencoder_sees_every_patch_and_its_earlier_rows_are_not_reused(masked_autoencoder, models):
    jpeg = cv2.imencode(".jpg", np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8))[1].tobytes()
    extractor = FaceFrames(model=str(masked_autoencoder), size=32)
    first, second = (values(extractor, [Turn(upstream=Row({"crops": [jpeg]}))])[0] for _ in range(2))
    np.testing.assert_array_equal(first, second)
    prepare = transformers.AutoImageProcessor.from_pretrained(masked_autoencoder, do_resize=False)
    network = transformers.ViTMAEModel.from_pretrained(masked_autoencoder, mask_ratio=0.0)
    expected = network(**prepare(decode_crop(jpeg, 32), return_tensors="pt")).last_hidden_state[:, 0]
    np.testing.assert_allclose(first, expected.detach(), atol=1e-4)
    assert extractor.settled({"model": models / "resnet"}).fingerprinted() == {"size": 32}
    assert extractor.settled({"model": masked_autoencoder}).fingerprinted() != {"size": 32}


LOADERS = {
    "text": ("roberta", lambda path: Text(model=path)),
    "tokens": ("roberta", lambda path: Tokens(model=path)),
    "commonsense": ("gpt2", lambda path: Commonsense(model=path)),
    "speech": ("whisper", lambda path: Speech(model=path)),
    "spectrogram": ("resnet", lambda path: Spectrogram(model=path)),
    "face_frames": ("resnet", lambda path: FaceFrames(model=path, size=32)),
    "face_cnn3d": ("resnet", lambda path: FaceCnn3d(model=path, network="inflated")),
}


@pytest.mark.parametrize("kind", LOADERS)
def test_a_network_with_a_constant_output_is_refused_as_it_loads(kind, models, tmp_path):
    name, extractor = LOADERS[kind]
    for file in (models / name).iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    edit_weights(tmp_path, lambda value: value if value.ndim < 2 else torch.zeros_like(value))
    with pytest.raises(ValueError, match="the same output for different inputs"):
        load(extractor(str(tmp_path)))


@pytest.mark.parametrize("kind", [kind for kind in LOADERS if kind != "tokens"])
def test_a_network_that_draws_random_numbers_is_refused_as_it_loads(kind, models):
    def drop(module, inputs, output):
        if isinstance(module, torch.nn.LayerNorm | torch.nn.ReLU | torch.nn.MaxPool2d | torch.nn.MaxPool3d):
            return torch.nn.functional.dropout(output, 0.3)

    name, extractor = LOADERS[kind]
    torch.manual_seed(0)
    with torch.nn.modules.module.register_module_forward_hook(drop), pytest.raises(ValueError, match="each time"):
        load(extractor(str(models / name)))
