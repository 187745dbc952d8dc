import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from running import load, values
from support import run
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer, GenerationMixin

from erc_platform.extractors import Commonsense, Knowledge, Text
from erc_platform.extractors.base import Row, Turn
from erc_platform.extractors.text.commonsense import RELATIONS, TOKENS_TO_A_PROMPT, structure_events
from erc_platform.extractors.text.knowledge import write_paragraphs
from erc_platform.pretrained import locate

TURNS = [Turn("Ann", "Hello."), Turn("Ann", "You  there?"), Turn("Bo", "Go away!")]
EVENTS = [
    'PersonX says "Hello."',
    'PersonX says "You there?" to PersonY, and PersonY replies "Go away!"',
    'PersonX says "Go away!"',
]
ANSWERS = {
    "xIntent": ["to rest", "none", "To rest.", "to  eat"],
    "xAttr": ["None", ".", " ", "x", "Y", "n/a"],
    "xEffect": ["sleeps", "PersonX hugs Person Y", "heals"],
    "xReact": ["tired"],
    "oEffect": ["none"],
    "oReact": [],
}
PARAGRAPHS = [
    "The speaker wants to rest. The speaker wants to eat.",
    "",
    "As a result, the speaker sleeps. The speaker hugs the listener. As a result, the speaker heals.",
    "The speaker feels tired.",
    "[pad]",
    "",
]


def test_the_reply_is_added_only_when_the_speaker_changes():
    assert [event for events in structure_events(TURNS) for event in events.item] == EVENTS


@pytest.mark.parametrize(
    ("name", "prompt", "form"),
    [("bart", "comet", " {}{}[GEN]"), ("bart", "comet_aaai", " {}{}"), ("gpt2", "comet", "{}{}[GEN]")],
)
def test_batched_generation_equals_one_plain_call_per_prompt(models, name, prompt, form):
    folder = models / name
    tokenizer = AutoTokenizer.from_pretrained(folder)
    network = (AutoModelForSeq2SeqLM if name == "bart" else AutoModelForCausalLM).from_pretrained(folder)
    assert tokenizer.tokenize("oReact[GEN]") == ["oReact", *(["[GEN]"] if name == "gpt2" else "[GEN]")]
    plain = {"min_length": 0, "no_repeat_ngram_size": 0, "length_penalty": 1.0, "forced_eos_token_id": None}
    if name == "gpt2":
        plain |= {"eos_token_id": tokenizer.convert_tokens_to_ids("[EOS]"), "pad_token_id": 0}

    rows = load(Commonsense(model=str(folder), prompt=prompt, beams=3, max_new_tokens=5))([TURNS])
    for row, event in zip(rows, EVENTS, strict=True):
        assert row.columns["event"] == event
        for relation in RELATIONS:
            tokens = tokenizer(form.format(event, relation), return_tensors="pt")
            with torch.no_grad():
                beams = network.generate(
                    **tokens, num_beams=3, num_return_sequences=3, max_new_tokens=5, early_stopping=True, **plain
                )
            texts = tokenizer.batch_decode(
                beams[:, tokens["input_ids"].shape[1] * (name == "gpt2") :], skip_special_tokens=True
            )
            assert row.columns[relation] == [text.split("[EOS]")[0].strip() for text in texts]
    assert len({answer for row in rows for relation in RELATIONS for answer in row.columns[relation]}) > 3


@pytest.fixture
def batches(monkeypatch):
    """For each call of `generate`, its prompts' ids. The network itself is not run."""
    seen = []

    def generate(network, input_ids, attention_mask, **options):
        seen.append([ids[mask == 1].tolist() for ids, mask in zip(input_ids, attention_mask, strict=True)])
        return torch.zeros(len(input_ids) * network.generation_config.num_beams, 1, dtype=torch.long)

    monkeypatch.setattr(GenerationMixin, "generate", generate)
    return seen


@pytest.mark.download
@pytest.mark.parametrize(("name", "prompt"), [("bart", "comet"), ("bart", "comet_aaai"), ("gpt2", "comet")])
def test_comet_gets_the_tokens_of_allenais_script(models, from_wheel, batches, tmp_path, monkeypatch, name, prompt):
    """With BART's real merges, which are GPT-2's too: only then do " [" and "[" differ."""
    # The tiny network has no embeddings for this vocabulary, so it cannot be run.
    monkeypatch.setattr("erc_platform.extractors.text.commonsense.check_network", lambda *arguments: None)
    folder, real = shutil.copytree(models / name, tmp_path / name), locate({"": "FacebookAI/roberta-base"})[""].path
    vocabulary = json.loads((real / "vocab.json").read_bytes())
    added = enumerate(json.loads((folder / "added_tokens.json").read_bytes()), len(vocabulary))
    (folder / "added_tokens.json").write_text(json.dumps({token: number for number, token in added}))
    for file in ("vocab.json", "merges.txt"):
        shutil.copyfile(real / file, folder / file)
    written = [f"{event} {relation}{' [GEN]' * (prompt == 'comet')}" for event in EVENTS for relation in RELATIONS]
    script, old = Path(__file__).with_name("allenai_tokens.py"), from_wheel("transformers", "3.0.2", "transformers/")
    expected = json.loads(run(sys.executable, script, old, folder, name, json.dumps(written)).splitlines()[-1])
    for tokenization in ("auto", "plain"):
        load(Commonsense(model=str(folder), prompt=prompt, tokenization=tokenization), batch_size=99)([TURNS])
    assert sorted(batches[0]) == sorted(expected) != sorted(batches[1])


def test_long_prompts_go_in_smaller_batches(models, batches):
    turns = [Turn("A", f"{n}" + " word" * words) for words in (0, 59) for n in range(4)]
    load(Commonsense(model=str(models / "bart")), batch_size=8)([turns])
    assert sum(map(len, batches)) == 48 and (len(batches[0]), len(batches[-1])) == (8, 2)
    assert all(5 * len(batch) * (max(map(len, batch)) + 24) <= 8 * TOKENS_TO_A_PROMPT for batch in batches)


def test_clean_up_and_paragraphs():
    assert write_paragraphs(ANSWERS) == PARAGRAPHS


def test_knowledge_is_each_paragraph_through_the_text_encoder(models):
    model = str(models / "roberta")
    (row,) = load(Knowledge(model=model))([[Turn(upstream=Row(ANSWERS))]])
    mask = [True, False, True, True, True, False]
    assert (row.columns["paragraphs"], row.columns["mask"]) == (PARAGRAPHS, mask)
    expected = values(Text(model=model), [Turn(text=paragraph) for paragraph in PARAGRAPHS if paragraph])
    np.testing.assert_allclose(row.columns["values"][mask], expected, atol=1e-5)
