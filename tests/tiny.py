"""Tiny models with random weights, in the real checkpoints' file formats. They prove the plumbing alone."""

import json
import random
import wave
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from erc_platform.corpora.meld import LABELS
from erc_platform.extractors.text.commonsense import RELATIONS
from erc_platform.features.extraction import ShardWriter
from erc_platform.features.graph import FeatureGraph
from erc_platform.io.outputs import Output
from erc_platform.recipe import load_recipe
from erc_platform.training.classifier import ClassifierTrainer
from erc_platform.training.experiment import Experiment
from erc_platform.workflows.runs import finish_run, plan_seeds

WORDS = ["well", "I", "don’t", "know", "really", "you", "café", "no", "yes", "why", "NA", "007", "<s>", "=1+1", "🙂"]
M2ER = [
    "model.kind=m2er",
    "model.hidden_size=8",
    "model.frame_size=4",
    "inputs={text: [text, elmo], audio: [spectrogram], video: [face_frames], knowledge: []}",
]
TEXT_ONLY = ["inputs={text: [text], audio: [], video: [], knowledge: []}"]
FINETUNE = ["finetune.text={epochs: 2, batch_tokens: 100, learning_rate: 0.01, head_learning_rate: 0.03}"]


def dialogues(lengths, seed=0):
    draw = random.Random(seed)

    def line():
        label = draw.choice(LABELS[:4])
        return draw.choice("ABC"), " ".join([label, *draw.choices(WORDS, k=draw.randint(0, 6))]), label

    return {split: [[line() for _ in range(n)] for n in sizes] for split, sizes in lengths.items()}


def write_tone(path, hertz, seconds, loudness=0.3):
    path.parent.mkdir(parents=True, exist_ok=True)
    samples = loudness * np.sin(2 * np.pi * hertz * np.arange(round(16_000 * seconds)) / 16_000)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes((32767 * samples).astype(np.int16).tobytes())
    return path


def write_voices(root, speakers="abcdef", pitches=(("calm", 300), ("glad", 900), ("angry", 2500))):
    """Tones whose pitch is their label, and a table of them with a column for every task."""
    draw, rows = random.Random(speakers), []
    for (place, speaker), (label, pitch), take in product(enumerate(speakers), pitches, range(3)):
        loudness = draw.uniform(0.02, 0.6)
        file = write_tone(
            root / label / f"{speaker}{take}-{label}.wav", pitch * draw.uniform(0.97, 1.03), 0.2, loudness
        )
        rows.append(
            {
                "audio": str(file.relative_to(root)),
                "speaker": speaker,
                "label": label,
                "room": f"Room {place % 2 + 1}",
                "take": take,
                "valence": round(np.log(pitch), 2),
                "arousal": round(np.log(loudness), 2),
                "tags": label + "; loud" * (loudness > 0.3),
            }
        )
    pd.DataFrame(rows).to_csv(root / "voices.csv", index=False)
    return root / "voices.csv"


def write_vocabulary(folder, specials, added=()):
    """Byte-level BPE files with no merges, as checkpoints of 2022 have them; returns the number of tokens."""
    from tokenizers.pre_tokenizers import ByteLevel

    folder.mkdir(parents=True, exist_ok=True)
    tokens = [*specials, *sorted(ByteLevel.alphabet())]
    (folder / "vocab.json").write_text(json.dumps({token: n for n, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    if added:
        (folder / "added_tokens.json").write_text(json.dumps({t: len(tokens) + n for n, t in enumerate(added)}))
    return len(tokens) + len(added)


def write_roberta(folder, seed=0, spread=0.2):
    import torch
    from transformers import RobertaConfig, RobertaForMaskedLM

    torch.manual_seed(seed)
    size = write_vocabulary(folder, ["<s>", "<pad>", "</s>", "<unk>", "<mask>"])
    shape = {"hidden_size": 16, "num_hidden_layers": 5, "num_attention_heads": 2, "intermediate_size": 32}
    RobertaForMaskedLM(RobertaConfig(vocab_size=size, initializer_range=spread, **shape)).save_pretrained(folder)


def write_decoder(folder, family="Qwen3", **settings):
    """Like Qwen3-8B, it has fewer heads for keys than for queries, and an output layer of its own."""
    import torch
    import transformers

    torch.manual_seed(0)
    size = write_vocabulary(folder, ["<|endoftext|>"])
    transformers.GPT2Tokenizer.from_pretrained(folder).save_pretrained(folder)
    shape = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
    shape |= {"num_key_value_heads": 2, "head_dim": 16, "tie_word_embeddings": False}
    shape |= {"bos_token_id": 0, "eos_token_id": 0, "initializer_range": 0.1}
    config = getattr(transformers, f"{family}Config")(vocab_size=size, **shape | settings)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


def write_speech_encoder(folder, family="Whisper", head="Model", **settings):
    import torch
    import transformers

    if family == "Whisper":
        sides = {"layers": 2, "attention_heads": 2, "ffn_dim": 32}
        shape = {f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in sides.items()}
        config, preparation = transformers.WhisperConfig(d_model=16, init_std=0.2, **shape), "Whisper"
    else:
        shape = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
        shape |= {"conv_dim": [8] * 7, "num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 2}
        config = getattr(transformers, f"{family}Config")(initializer_range=0.2, **shape, **settings)
        preparation = "Wav2Vec2"
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = getattr(transformers, family + head)(config)
        for name, parameter in network.named_parameters():  # Biases of zero would hide padding that leaks in.
            parameter.data += 0.1 * torch.randn_like(parameter) * name.endswith("bias")
    network.save_pretrained(folder)
    getattr(transformers, f"{preparation}FeatureExtractor")().save_pretrained(folder)
    return folder


def write_models(root):
    import timm
    import torch
    from safetensors.torch import save_file
    from transformers import BartConfig, BartForConditionalGeneration, GPT2Config, GPT2LMHeadModel

    write_roberta(root / "roberta")

    size = write_vocabulary(root / "bart", ["<s>", "<pad>", "</s>", "<unk>", "<mask>"], RELATIONS)
    shape = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    sides = {f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in shape.items()}
    config = BartConfig(vocab_size=size, d_model=16, init_std=0.5, **sides)
    torch.save(BartForConditionalGeneration(config).state_dict(), root / "bart" / "pytorch_model.bin")
    summariser = {"min_length": 56, "num_beams": 4, "no_repeat_ngram_size": 1, "length_penalty": 2.0}
    (root / "bart" / "config.json").write_text(json.dumps({**config.to_dict(), **summariser}))

    size = write_vocabulary(root / "gpt2", ["<|endoftext|>"], [*RELATIONS, "[GEN]", "[EOS]", "[PAD]"])
    config = GPT2Config(
        vocab_size=size, n_embd=16, n_layer=1, n_head=2, initializer_range=0.5, bos_token_id=0, eos_token_id=0
    )
    GPT2LMHeadModel(config).save_pretrained(root / "gpt2")

    write_speech_encoder(root / "whisper")

    shape = {"layers": [1, 1, 1, 1], "channels": [8, 8, 12, 12], "zero_init_last": False}
    resnet = timm.create_model("resnet18", **shape)
    (root / "resnet").mkdir()
    save_file(resnet.state_dict(), root / "resnet" / "model.safetensors")
    settings = {key: resnet.pretrained_cfg[key] for key in ("mean", "std", "input_size", "classifier", "first_conv")}
    config = {"architecture": "resnet18", "num_classes": 1000, "model_args": shape, "pretrained_cfg": settings}
    (root / "resnet" / "config.json").write_text(json.dumps(config))


def write_recipe(models, elmo_files):
    roberta, resnet = str(models / "roberta"), str(models / "resnet")
    sizes = ("text_size", "audio_size", "video_size", "knowledge_size", "emotion_size", "hidden_size", "frame_size")
    settings = {
        "extends": "ssean",
        "features": {
            "text": {"model": roberta},
            "tokens": {"kind": "tokens", "model": roberta},
            "elmo": {
                "kind": "elmo",
                "model": str(elmo_files / "lm_weights.hdf5"),
                "options": str(elmo_files / "options.json"),
            },
            "commonsense": {"model": str(models / "bart"), "beams": 2, "max_new_tokens": 6},
            "knowledge": {"model": roberta},
            "spectrogram": {"kind": "spectrogram", "model": resnet, "size": 64},
            "speech": {"kind": "speech", "model": str(models / "whisper")},
            "faces": {"crop": "frame", "size": 48},
            "speaker_faces": {"kind": "speaker_faces"},
            "face_frames": {"kind": "face_frames", "model": resnet, "size": 32},
            "face_cnn3d": {"network": "inflated", "model": resnet, "frames": 4, "size": 32},
        },
        "finetune": None,
        "model": dict.fromkeys(sizes, 8),
        "train": {"epochs": 3, "batch_size": 2, "learning_rate": 0.01},
        "compute": {"precision": "fp32", "gpus": 0},
    }
    (models / "tiny.yaml").write_text(json.dumps(settings))
    return models / "tiny.yaml"


def recipe(file, *overrides):
    return load_recipe(str(file), overrides)


def tasks(recipe, manifest, store, only=None):
    graph = FeatureGraph(recipe.features, only or recipe.features)
    graph.locate_models()
    return graph.plan(manifest.dialogues, store, recipe.compute.precision)


def compute(step, store):
    store.create(step.spec)
    if step.todo:
        ShardWriter(step.spec, store)(step.todo)


def extract_here(recipe, manifest, store, only=None):
    """Extraction with no Ray; returns each feature's method."""
    steps = tasks(recipe, manifest, store, only)
    for step in steps.values():
        store.make_current(step.spec, manifest.dialogues)
        compute(step, store)
    return {name: step.spec for name, step in steps.items()}


def experiment(recipe, manifest, store):
    return Experiment(recipe, manifest, store, extract_here(recipe, manifest, store, recipe.inputs.names()))


def extracted(recipe, manifest, store):
    """A run's plan, with the features and the gallery as `erc train` makes them, without Ray."""
    (plan,) = plan_seeds(recipe, manifest, store, 1)
    for _ in range(2):
        for task in plan.extraction.graph.tasks.values():
            compute(replace(task, todo=store.missing(task.spec, task.todo)), store)
        plan.extraction.build_artifacts()
    return plan


def trained(recipe, manifest, store, folder):
    plan = extracted(recipe, manifest, store)
    return finish_run(Output(folder), plan, ClassifierTrainer.of(plan.experiment.without_test()).fit()).folder
