import json
import random

import h5py
import numpy as np
import pytest
import torch
from running import values
from transformers import AutoModel, AutoTokenizer

from erc_platform.extractors import Elmo, Text, Tokens
from erc_platform.extractors.base import Turn
from erc_platform.extractors.text.bilm import SENTENCE_END, SENTENCE_START, BiLM
from erc_platform.extractors.text.elmo import split_words
from erc_platform.extractors.text.passages import Reader

TEXTS = ["Hi!", "Why don’t you ever call me back?", "Hi!", "NA"]


@pytest.mark.parametrize("pooling", ["mean", "first"])
def test_text_is_the_mean_of_the_last_four_layers(models, pooling):
    tokenizer, network = (
        AutoTokenizer.from_pretrained(models / "roberta"),
        AutoModel.from_pretrained(models / "roberta"),
    )
    found = values(Text(model=str(models / "roberta"), pooling=pooling), [Turn(text=text) for text in TEXTS])
    for text, vector in zip(TEXTS, found, strict=True):
        with torch.no_grad():
            hidden = network(**tokenizer(text, return_tensors="pt"), output_hidden_states=True).hidden_states
        tokens = (hidden[2] + hidden[3] + hidden[4] + hidden[5])[0] / 4
        np.testing.assert_allclose(vector, tokens.mean(0) if pooling == "mean" else tokens[0], atol=1e-5)


def test_in_dialogue_context_an_utterance_is_the_mean_of_its_tokens_in_one_sequence(models):
    tokenizer, network = (kind.from_pretrained(models / "roberta") for kind in (AutoTokenizer, AutoModel))
    lines = [" A: Hi!", " B: Why don't you ever call me back?", " A: Hi!", " C: NA"]
    tokens = tokenizer("</s>".join(lines), return_tensors="pt")
    with torch.no_grad():
        states = network(**tokens).last_hidden_state[0]
    ends = [place + 1 for place, token in enumerate(tokens["input_ids"][0]) if token == tokenizer.sep_token_id]
    expected = [states[start:end].mean(0) for start, end in zip([0, *ends], ends, strict=False)]
    turns = [Turn(speaker, text) for speaker, text in zip("ABAC", TEXTS, strict=True)]
    found = values(Text(model=str(models / "roberta"), context="dialogue", layers=1), turns)
    np.testing.assert_allclose(found, torch.stack(expected), atol=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_a_long_dialogue_is_cut_between_turns_into_passages_that_fit(models, seed):
    draw, reader = random.Random(seed), Reader(models / "roberta", 256, context="dialogue")
    turns = [Turn("A", "</s>" + "x" * draw.choice([1, 20, 90, 900])) for _ in range(draw.randint(20, 200))]
    passages = reader.read(turns).passages
    windows = sum(4 if len(turn.text) > 900 else 1 for turn in turns)
    sequences = [[token for utterance in passage for token in utterance] for passage in passages]
    assert sum(map(len, passages)) == windows and 1 < len(passages) < windows / 1.5
    for passage, ids in zip(passages, sequences, strict=True):
        assert len(ids) <= 510 and ids[0] == 0 and (ids.count(0), ids.count(2)) == (1, len(passage))
    assert len(values(Text(model=str(models / "roberta"), context="dialogue"), turns)) == len(turns)


def test_tokens_are_rows_of_the_embedding_table(models):
    tokenizer, network = (kind.from_pretrained(models / "roberta") for kind in (AutoTokenizer, AutoModel))
    ids = tokenizer.convert_tokens_to_ids(["Ġ", "H", "i"])
    (found,) = values(Tokens(model=str(models / "roberta"), max_tokens=3), [Turn(text="Hi")])
    np.testing.assert_array_equal(found, network.embeddings.word_embeddings.weight[ids].detach())


@pytest.fixture
def reference(elmo_files):
    """Three streams of ten sentences, each with TensorFlow's top layer [direction, words, size]."""
    streams = []
    for number, sentences in enumerate(json.loads((elmo_files / "sentences.json").read_bytes())):
        with h5py.File(elmo_files / f"lm_embeddings_{number}.hdf5") as file:
            streams.append([(sentence.split(), file[str(i)][...]) for i, sentence in enumerate(sentences)])
    return streams


@pytest.mark.parametrize("options", ["options.json", None])
def test_elmo_matches_the_reference_from_a_zero_state(elmo_files, reference, options):
    network = BiLM(elmo_files / "lm_weights.hdf5", options and elmo_files / options)
    firsts = [stream[0] for stream in reference]
    for layers, (_, expected) in zip(network([words for words, _ in firsts]), firsts, strict=True):
        np.testing.assert_allclose(layers[-1], np.hstack(expected), atol=1e-5)


@pytest.mark.parametrize("direction", [0, 1])
def test_elmo_matches_all_thirty_reference_sentences(elmo_files, reference, direction):
    """The reference carries state from sentence to sentence, as reading them end to end does."""
    network = BiLM(elmo_files / "lm_weights.hdf5", elmo_files / "options.json")
    for stream in reference:
        ordered = stream[::-1] if direction else stream
        parts = [[[SENTENCE_START], *(list(word.encode()) for word in words), [SENTENCE_END]] for words, _ in ordered]
        (layers,) = network.run([[token for part in parts for token in part]])
        top = layers[-1].chunk(2, dim=-1)[direction].split([len(part) for part in parts])
        for found, (_, expected) in zip(top, ordered, strict=True):
            np.testing.assert_allclose(found[1:-1], expected[direction], atol=1e-5)


def test_elmo_features_are_the_mean_over_layers_and_words(elmo_files):
    (layers,) = BiLM(elmo_files / "lm_weights.hdf5")([["I", "don", "'t", "know", "..."]])
    (found,) = values(Elmo(model=str(elmo_files / "lm_weights.hdf5")), [Turn(text="I don’t know…")])
    assert layers.shape == (3, 5, 32)
    np.testing.assert_allclose(found, layers.reshape(15, 32).mean(0), atol=1e-6)


def test_words_are_split_as_in_elmos_corpus():
    assert split_words("‘Well-known’? It's $1,000.50!") == [
        "'",
        "Well-known",
        "'",
        "?",
        "It",
        "'s",
        "$",
        "1,000.50",
        "!",
    ]
