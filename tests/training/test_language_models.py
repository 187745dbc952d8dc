"""Queries, prompts and LoRA adapters, on tiny models with the architectures of Qwen3 and others."""

import math
import random
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from peft import PeftModel
from safetensors.torch import load_file
from support import erc
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForMaskedLM, AutoTokenizer

from erc_models.batch import collate
from erc_models.losses import Objective
from erc_platform.corpora import load_corpus
from erc_platform.corpora.manifest_file import write_manifest
from erc_platform.errors import UserError
from erc_platform.extractors.base import Turn
from erc_platform.extractors.inference.hugging_face import load_network
from erc_platform.extractors.inference.runtime import Runtime
from erc_platform.extractors.text.encoder import Text
from erc_platform.extractors.text.passages import Reader
from erc_platform.extractors.text.prompts import Prompter
from erc_platform.predict import Predictor
from erc_platform.pretrained import locate
from erc_platform.pretrained.weights import Weights
from erc_platform.recipe import load_recipe
from erc_platform.training.encoder import EncoderTrainer, greatest_speedup
from erc_platform.training.encoder_job import EncoderJob
from erc_platform.training.encoder_models import build_classifier, open_reader, write_weights
from erc_platform.training.steps import backward
from erc_platform.workflows.finetune import train_encoder

QUICK = "finetune.text={epochs: 2, batch_tokens: 400, learning_rate: 0.01, lora: {rank: 4, alpha: 8, four_bit: false}}"
TURNS = [Turn("Ann", "You came!"), Turn("Ben", "I did. <|endoftext|>"), Turn("", "Why?")]


NEEDS_REAL_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a real GPU for bitsandbytes")


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return tiny.write_decoder(tmp_path_factory.mktemp("qwen"))


def llm(model, *overrides):
    settings = [f"features.text.model={model}", "compute={precision: fp32, gpus: 0}", "train.epochs=2"]
    return load_recipe("llm", [*settings, QUICK, *overrides])


def job_of(recipe, manifest):
    return EncoderJob.of(recipe, "text", locate({"": recipe.features["text"].model})[""], manifest)


def vectors(model, turns, **settings):
    extract = Text(model=str(model), pooling="query", layers=1, **settings).load(Runtime({"model": model}))
    return np.stack([row.columns["values"] for row in extract([turns])])


@pytest.mark.parametrize("context", ["dialogue", "past"])
def test_one_pass_gives_each_turn_the_state_after_the_text_up_to_its_query(qwen, context):
    tokenizer, network = AutoTokenizer.from_pretrained(qwen), AutoModel.from_pretrained(qwen)
    text, expected = "What does each speaker feel?", []
    if context == "dialogue":
        text += "\nAnn: You came!\nBen: I did. <|endoftext|>\nWhy?\n"
    for asked in ("Ann: You came!\nAnn", "Ben: I did. <|endoftext|>\nBen", "Why?\nThe speaker"):
        text += f"\n{asked} feels"
        ids = tokenizer(text, split_special_tokens=True, return_tensors="pt")["input_ids"]
        expected.append(network(ids).last_hidden_state[0, -1].detach())
    np.testing.assert_allclose(vectors(qwen, TURNS, context=context), torch.stack(expected), atol=1e-4)


def test_a_masked_model_answers_at_its_masks(models):
    tokenizer, network = (kind.from_pretrained(models / "roberta") for kind in (AutoTokenizer, AutoModel))
    tokens = tokenizer(" Ann: You came! Ann feels<mask></s> Why? The speaker feels<mask>", return_tensors="pt")
    expected = network(**tokens).last_hidden_state[tokens["input_ids"] == tokenizer.mask_token_id].detach()
    np.testing.assert_allclose(vectors(models / "roberta", TURNS[::2], context="dialogue"), expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_prompts_ask_about_each_turn_once_and_fit(seed):
    draw = random.Random(seed)
    lines = [(turn,) * draw.choice([1, 3, 10, 45]) for turn in range(draw.randint(1, 60))]
    queries = [(1000 + turn,) for turn in range(len(lines))]
    prompter = Prompter((-1,), (-2,), 100, draw.choice([1, 4, math.inf]), looks_ahead=seed % 2 == 0)
    prompts = list(prompter.prompts(lines, queries))
    assert [part[-1] - 1000 for prompt in prompts for part in prompt] == list(range(len(lines)))
    assert all(sum(map(len, prompt)) <= 100 and len(prompt) <= prompter.most_queries for prompt in prompts)
    if not prompter.looks_ahead:

        def seen(prompts):
            return [sum(prompt[: place + 1], ()) for prompt in prompts for place in range(len(prompt))]

        count = draw.randint(1, len(lines))
        assert seen(prompter.prompts(lines[:count], queries[:count])) == seen(prompts)[:count]


def test_a_prompt_for_each_utterance_shows_five_turns_on_each_side():
    prompts = Prompter((), (), 100, 1, True).prompts([(turn,) for turn in range(20)], [(-1,)] * 20)
    assert list(prompts)[8] == ((*range(3, 14), 8, -1),)


def test_a_model_with_few_positions_reads_a_long_dialogue_with_long_turns_and_names(tmp_path):
    short = tiny.write_decoder(tmp_path, max_position_embeddings=128)
    turns = [Turn("N" * 300 if turn == 3 else "A", "word " * (100 if turn == 5 else 3)) for turn in range(30)]
    reading = Reader(short, 256, context="dialogue", pooling="query").read(turns)
    assert max(sum(map(len, passage)) for passage in reading.passages) <= 128 and not any(reading.cuts)
    assert len(vectors(short, turns, context="dialogue")) == 30


@pytest.mark.parametrize("kind", [AutoModelForCausalLM, AutoModelForMaskedLM])
def test_the_head_starts_as_the_language_models_own_choice_among_the_label_words(kind, qwen, models, manifest):
    folder = qwen if kind is AutoModelForCausalLM else models / "roberta"
    job = job_of(llm(folder, "features.text.pooling=query"), manifest)
    trainer, original = EncoderTrainer(job), kind.from_pretrained(folder)
    tokens, tokenizer = trainer.dev[-1].features["tokens"], AutoTokenizer.from_pretrained(folder)
    places = tokens.mask.sum(dim=1).cumsum(dim=0) - (1 if kind is AutoModelForCausalLM else 2)
    logits = original(tokens.values[tokens.mask].T).logits[0, places]
    words = [tokenizer(f" {label}", add_special_tokens=False)["input_ids"] for label in manifest.labels]
    expected = torch.stack([logits[:, ids].mean(dim=1) for ids in words], dim=1)
    found = build_classifier(job, open_reader(job), torch.device("cpu"), bf16=False).eval()(trainer.dev[-1])
    torch.testing.assert_close(found.log_softmax(dim=1), expected.log_softmax(dim=1), atol=1e-4, rtol=0)

    counts = pd.Series([u.label for u in manifest.split("train")]).value_counts(normalize=True)
    typical = trainer.model.eval()(collate(trainer.train)).mean(dim=0).softmax(dim=0)
    assert typical.tolist() == pytest.approx(counts.reindex(manifest.labels, fill_value=0).tolist(), abs=0.01)


@pytest.mark.parametrize(
    ("device", "precision", "four_bit"),
    [
        ("cpu", "fp32", False),
        ("cpu", "bf16", False),
        ("cpu", "fp32", True),
        pytest.param("cuda", "auto", False, marks=pytest.mark.gpu),
        pytest.param("cuda", "auto", True, marks=[pytest.mark.gpu, NEEDS_REAL_GPU]),
    ],
)
def test_an_adapter_learns_while_the_model_stays_frozen_and_small(qwen, manifest, device, precision, four_bit):
    settings = f"finetune.text={{epochs: 12, head_learning_rate: 0.003, lora: {{four_bit: {four_bit}}}}}"
    trainer = EncoderTrainer(job_of(llm(qwen, settings, f"compute.precision={precision}"), manifest), device)
    weights, (first, *_, last) = trainer.fit()
    assert last["loss"] < 0.7 * first["loss"]
    assert all("lora_" in name or name.startswith("head.") for name in weights) and len(weights) == 2 * 7 * 2 + 2
    assert {value.dtype for value in weights.values()} == {torch.float32}
    frozen = trainer.model.network.layers[0].mlp.up_proj.base_layer.weight
    assert frozen.dtype == (torch.uint8 if four_bit else {"bf16": torch.bfloat16}.get(trainer.precision, torch.float32))


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_four_bit_gradients_are_those_of_the_dequantised_model_even_after_an_evaluation(qwen, manifest, precision):
    """Only a CPU with bf16 can fail this. There bitsandbytes has a kernel for inference with no backward pass."""
    from bitsandbytes.functional import dequantize_4bit

    def trainer(four_bit, precision):
        settings = [f"finetune.text.lora={{four_bit: {four_bit}, dropout: 0}}", f"compute.precision={precision}"]
        return EncoderTrainer(job_of(llm(qwen, *settings), manifest))

    def gradients(loop):
        backward(loop.model.train(), loop.train, Objective(torch.ones(7)))
        return torch.cat([p.grad.flatten() for name, p in loop.model.named_parameters() if "lora_" in name])

    quantised, plain = trainer(True, precision), trainer(False, "fp32")
    weights = {name: value + 0.02 * torch.randn_like(value) for name, value in quantised.weights().items()}
    for loop in (quantised, plain):
        loop.load(weights)
    # From a model that has never run, so that its weights are in the layout that they were loaded in.
    fresh = load_network(AutoModelForCausalLM, qwen, bf16=precision == "bf16", four_bit_on="cpu")
    for name, weight in fresh.base_model.named_parameters():
        if weight.dtype == torch.uint8:
            layer = plain.model.network.get_submodule(name.removesuffix(".weight")).base_layer
            layer.weight.data = dequantize_4bit(weight.data, weight.quant_state).float()
    quantised.score(quantised.dev)
    assert torch.cosine_similarity(gradients(quantised), gradients(plain), dim=0) > 0.999


def test_four_bit_adapters_of_earlier_releases_are_not_reused(qwen, manifest):
    plain, four_bit = (job_of(llm(qwen, f"finetune.text.lora.four_bit={on}"), manifest) for on in (False, True))
    assert ("version" in plain.describe(), "version" in four_bit.describe()) == (False, True)


@pytest.mark.parametrize(("name", "context"), [("llm", "dialogue"), ("llm-small", "past")])
def test_without_fine_tuning_the_frozen_model_is_asked_the_queries(name, context, qwen, manifest, store):
    recipe = load_recipe(name, [f"features.text.model={qwen}", "finetune=null", "compute.precision=fp32"])
    spec, dialogue = tiny.extract_here(recipe, manifest, store)["text"], manifest.dialogues[0]
    expected = vectors(qwen, [Turn(u.speaker, u.text) for u in dialogue], context=context)
    np.testing.assert_allclose([row.columns["values"] for row in store.read_rows(spec, dialogue)], expected, atol=1e-4)
    assert Text().settled({"model": qwen}).pooling == "mean"


@pytest.mark.download
def test_four_workers_can_share_the_steps_of_llm_on_meld(shared):
    meld, model = load_corpus(shared / "data" / "meld-text"), "features.text.model=HuggingFaceTB/SmolLM2-135M-Instruct"
    assert greatest_speedup(job_of(load_recipe("llm", [model]), meld), 4) > 3.2


def test_workers_that_would_wait_are_noted(qwen, manifest, store, monkeypatch):
    class Started(Exception):
        pass

    def start(*arguments):
        raise Started

    monkeypatch.setattr("erc_platform.workflows.finetune.train_one", start)
    monkeypatch.setattr("erc_platform.progress.note", (notes := []).append)
    recipe = llm(qwen, "finetune.text.batch_tokens=1", "compute.workers=4")
    with pytest.raises(Started):
        train_encoder(job_of(recipe, manifest), store, recipe.compute)
    assert any("4 workers can be at most 1.0 times as fast as one" in note for note in notes)


def test_adding_an_adapter_asks_the_hub_for_no_kernel():
    """bitsandbytes would, as it is imported on a CPU with bf16."""
    script = """
import sys, kernels, torch
kernels.get_kernel = lambda *arguments, **options: sys.exit("asked")
from erc_platform.extractors.text.adapters import add_adapter
network = torch.nn.Sequential(torch.nn.Linear(4, 4))
add_adapter(network, [network], {"rank": 2, "alpha": 2, "dropout": 0})
assert "bitsandbytes" in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_gradient_checkpointing_keeps_less_and_gives_the_same_gradients(qwen, manifest):
    found = {}
    for setting in (True, False):
        trainer = EncoderTrainer(job_of(llm(qwen, f"finetune.text.gradient_checkpointing={setting}"), manifest))
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x, kept=kept: kept.append(x.numel()) or x, lambda x: x):
            backward(trainer.model.train(), trainer.train, Objective(torch.ones(7)))
        found[setting] = sum(kept), [p.grad for p in trainer.model.parameters() if p.requires_grad]
    assert found[True][0] < found[False][0] / 4 and all(grad.any() for grad in found[True][1][1::2])
    torch.testing.assert_close(found[True][1], found[False][1])


@pytest.mark.parametrize("four_bit", [False, True])
def test_it_resumes_within_an_epoch_with_the_same_result(qwen, manifest, tmp_path, four_bit):
    job = job_of(llm(qwen, f"finetune.text.lora.four_bit={four_bit}"), manifest)
    whole, resumed = EncoderTrainer(job), EncoderTrainer(job)

    def save(done, total):
        if done == 2 < total:
            whole.note_generators()
            whole.save(tmp_path)

    whole.run_epoch(save)
    resumed.restore(tmp_path)
    assert len(resumed.losses) == 2
    torch.testing.assert_close(resumed.fit()[0], whole.fit()[0], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("family", "override"),
    [
        ("Qwen3", "finetune.text.frozen_layers=1"),
        ("Qwen3", "finetune.text.lora.four_bit=true"),
        ("Qwen3", "compute.precision=bf16"),
        ("Llama", "features.text.queries=1"),
        ("GPT2", "features.text.context=past"),
        ("Llama", "finetune.text.lora=null"),
        ("Llama", "features.text.context=utterance"),
    ],
)
def test_features_from_the_weights_are_what_the_trained_model_computed(family, override, manifest, store, tmp_path):
    base = tiny.write_decoder(tmp_path / "base", family)
    trainer = EncoderTrainer(job := job_of(llm(base, override), manifest))
    write_weights(job, *trainer.fit(), tmp_path / "weights")
    trainer.load(trainer.best)
    expected = torch.cat(list(map(trainer.model.eval(), trainer.dev)))[:, 0].sort().values

    # The recipe does not say how to read: that comes from the Weights.
    recipe = llm(tmp_path / "weights", "features.text.context=null", f"compute.precision={job.precision}")
    spec = tiny.extract_here(recipe, manifest, store)["text"]
    found = [row.columns["values"] for d in manifest.split("dev").dialogues for row in store.read_rows(spec, d)]
    tolerance = 0.03 if job.precision == "bf16" else 1e-4
    torch.testing.assert_close(
        trainer.model.head(torch.tensor(found))[:, 0].sort().values, expected, atol=tolerance, rtol=0
    )


@pytest.fixture(scope="module")
def live(qwen, manifest, tmp_path_factory):
    """A run of `llm` that reads only the past, and its adapter."""
    from erc_platform.features.store import Store

    folder = tmp_path_factory.mktemp("live")
    recipe, store = llm(qwen, "features.text.context=past"), Store(str(folder / "store"))
    address = train_encoder(job_of(recipe, manifest), store, recipe.compute)
    return tiny.trained(recipe, manifest, store, folder / "run"), locate({"": address})[""].path


def test_the_weights_are_the_adapter_alone_and_peft_reads_them(live, qwen):
    _, adapter = live
    assert {file.name for file in adapter.iterdir()} == {
        "adapter_config.json",
        "adapter_model.safetensors",
        "weights.json",
    }
    stored = load_file(adapter / "adapter_model.safetensors")
    merged = PeftModel.from_pretrained(AutoModel.from_pretrained(qwen), adapter).merge_and_unload()
    down, up = (stored[f"base_model.model.layers.1.mlp.up_proj.lora_{side}.weight"] for side in "AB")
    before = load_file(qwen / "model.safetensors")["model.layers.1.mlp.up_proj.weight"]
    assert up.any()
    torch.testing.assert_close(merged.layers[1].mlp.up_proj.weight, before + 8 / 4 * up @ down)


def test_a_run_that_reads_the_past_labels_a_live_conversation_as_it_labels_the_whole(live, manifest):
    rows = pd.DataFrame([{"dialogue_id": "d", "speaker": u.speaker, "text": u.text} for u in manifest.dialogues[4]])
    predictor = Predictor.load(live[0], "cpu")
    predictor._models[0].trust.fill_(1)  # Dev gives so poor a member no weight, and then no row would differ.
    whole = predictor.predict(rows).to_pandas().filter(like="p_")
    so_far = [predictor.predict(rows[: turn + 1]).to_pandas().filter(like="p_").iloc[-1] for turn in range(len(rows))]
    np.testing.assert_allclose(so_far, whole, atol=1e-5)
    assert whole.std().max() > 1e-3


@pytest.mark.parametrize("model", ["ssean", "m2er"])
def test_the_papers_models_read_an_adapter_and_the_run_keeps_its_local_base(
    model, qwen, recipe_file, manifest, store, tmp_path
):
    base = shutil.copytree(qwen, tmp_path / "base")
    trainer = EncoderTrainer(job := job_of(llm(base, "finetune.text.epochs=1"), manifest))
    write_weights(job, *trainer.fit(), tmp_path / "adapter")
    settings = [f"features.text={{model: {tmp_path / 'adapter'}, layers: 2}}", f"model.kind={model}", *tiny.TEXT_ONLY]
    folder = tiny.trained(recipe := tiny.recipe(recipe_file, *settings), manifest, store, tmp_path / "run")
    assert erc("export", folder, "--out", tmp_path / "shared").exit_code == 0

    tiny.write_decoder(base, "Llama")
    with pytest.raises(UserError, match="that this adapter was trained on"):
        tiny.tasks(recipe, manifest, store, ["text"])
    found = Predictor.load(tmp_path / "shared", "cpu").predict(manifest.split("test")).to_pandas()
    stored = pd.read_parquet(folder / "predictions.parquet").query("split == 'test'")
    np.testing.assert_allclose(found.filter(like="p_"), stored.filter(like="p_"), atol=1e-4)


def test_the_leak_check_covers_an_adapter(live, manifest, tmp_path):
    swap = {"train": "test", "dev": "dev", "test": "train"}
    swapped = tuple(tuple(replace(u, split=swap[u.split]) for u in dialogue) for dialogue in manifest.dialogues)
    write_manifest(replace(manifest, dialogues=swapped), data := tmp_path / "swapped.parquet")
    assert Weights.at(live[1]).lora["rank"] == 4
    result = erc("train", "llm", "--data", data, "--store", tmp_path, f"features.text.model={live[1]}")
    assert result.exit_code == 2 and "were trained on 5 of the dev or test dialogues" in result.stderr


def test_wrong_settings_and_a_missing_extra_are_named(models, qwen, manifest, monkeypatch):
    for override, cause in (("context=past", "context=past needs a decoder"), ("queries=1", "queries needs a decoder")):
        with pytest.raises(UserError, match=cause):
            EncoderTrainer(job_of(llm(models / "roberta", f"features.text.{override}"), manifest))
    with pytest.raises(UserError, match="pooling=query needs a masked or a decoder-only"):
        EncoderTrainer(job_of(llm(models / "bart", "features.text.pooling=query"), manifest))
    monkeypatch.setattr("erc_platform.pretrained.models.find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"finetune.text.lora needs peft.*'.\[llm\]'"):
        job_of(llm(qwen), manifest)
