"""Six relations with five beams, on a model of COMET's shape: BART-large, with a summariser's real weights."""

from __future__ import annotations

import json
import time
from argparse import Namespace
from pathlib import Path

from benchmarks.contenders import in_pool
from benchmarks.measure import CORES, calling
from erc_platform import console
from erc_platform.corpora import load_corpus
from erc_platform.extractors import Commonsense
from erc_platform.extractors.base import Turn
from erc_platform.extractors.inference.runtime import Runtime, best_precision
from erc_platform.extractors.text.commonsense import RELATIONS, structure_events
from erc_platform.hardware.allocator import keep_freed_memory
from erc_platform.pretrained import locate

UTTERANCES = 12
"""To a core."""
EXTRACTOR = Commonsense(model="facebook/bart-large-cnn", max_new_tokens=8)
"""A summariser never stops early, so it is cut at about the length of COMET's answers."""


def run(options: Namespace, folder: Path) -> None:
    locate(EXTRACTOR.models())
    results, rows = {}, []
    for name in ("one call a prompt", "erc in fp32", "erc"):
        cost = calling(generate, name, options.text, folder / "answers.json")
        results[name] = seconds, answers = json.loads((folder / "answers.json").read_text())
        plain_seconds, plain = results["one call a prompt"]
        first = sum(a[0] == b[0] for a, b in zip(answers, plain, strict=True)) / len(plain)
        shared = sum(answer in b for a, b in zip(answers, plain, strict=True) for answer in a) / (5 * len(plain))
        figures = [f"{cost.seconds:.1f}", f"{seconds:.1f}", f"{plain_seconds / seconds:.2f}", f"{cost.memory:.1f}"]
        rows.append([name, *figures, f"{first:.0%}", f"{shared:.0%}"])
    header = ["", "cold, s", "once started, s", "x one call", "peak GB", "same best answer", "answers among the five"]
    console.table(f"Commonsense for {UTTERANCES * CORES} utterances, on {CORES} cores", header, rows)


def generate(name: str, data: str, out: str) -> None:
    dialogues = [d for d in load_corpus(data).dialogues if len(d) >= UTTERANCES][:CORES]
    parts = in_pool(_generate, [(name, [Turn(u.speaker, u.text) for u in d[:UTTERANCES]]) for d in dialogues])
    Path(out).write_text(json.dumps([sum(s for s, _ in parts) / CORES, [a for _, answers in parts for a in answers]]))


def _generate(name: str, turns: list[Turn]) -> tuple[float, list[list[str]]]:
    folder = locate(EXTRACTOR.models())["model"].path
    if name.startswith("erc"):
        keep_freed_memory()
        precision = best_precision("cpu") if name == "erc" else "fp32"
        extract = EXTRACTOR.load(Runtime({"model": folder}, "cpu", precision, EXTRACTOR.batch_sizes[0]))
        began = time.perf_counter()
        answers = [row.columns[relation] for row in extract([turns]) for relation in RELATIONS]
        return time.perf_counter() - began, answers

    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    tokenizer, network = AutoTokenizer.from_pretrained(folder), AutoModelForSeq2SeqLM.from_pretrained(folder).eval()
    # The summariser's own rules of length and repetition are switched off, as the product does.
    rules = {"min_length": 0, "no_repeat_ngram_size": 0, "length_penalty": 1.0, "early_stopping": True}
    network.generation_config.update(**rules, forced_eos_token_id=None, num_beams=5, num_return_sequences=5)
    began, answers = time.perf_counter(), []
    events = [event for own in structure_events(turns) for event in own.item]
    for prompt in (f" {event} {relation} [GEN]" for event in events for relation in RELATIONS):
        output = network.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=EXTRACTOR.max_new_tokens)
        answers.append([text.strip() for text in tokenizer.batch_decode(output, skip_special_tokens=True)])
    return time.perf_counter() - began, answers
