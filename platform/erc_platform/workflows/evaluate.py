"""`erc evaluate`: score a trained run on another corpus."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from erc_platform import progress
from erc_platform.corpora.dialogues import id_of
from erc_platform.corpora.label_spelling import key_for, label_key
from erc_platform.corpora.manifest import MEDIA, SPLITS, Manifest
from erc_platform.corpora.purging import without_labels
from erc_platform.corpora.survey import require_media, require_text
from erc_platform.errors import UserError
from erc_platform.io.outputs import Output
from erc_platform.io.records import parquet_bytes
from erc_platform.predict import Predictor
from erc_platform.reports.tables import by_target_table
from erc_platform.results import Block, Result
from erc_platform.runs.metrics import score, scores_table
from erc_platform.runs.run import Run
from erc_platform.workflows.checks import check_folder
from erc_platform.workflows.output_files import require_replaceable, write_output
from erc_platform.workflows.predict import note_incomplete_rows
from erc_platform.workflows.seen_rows import seen_rows

FILES = ("predictions.parquet", "metrics.json")


@dataclass(frozen=True)
class Evaluation(Result):
    """The `metrics`, and the `predictions` with the mapped labels.

    `unknown` counts the rows of each label that the run lacks. Those are predicted, but not scored.
    """

    metrics: Mapping[str, Any]
    unknown: Mapping[str, int]
    predictions: pa.Table = field(repr=False)
    details: Sequence[Block] = field(repr=False)

    def blocks(self) -> Iterable[Block]:
        return self.details


def evaluate(
    predictor: Predictor,
    corpus: Manifest,
    mapping: Mapping[str, str],
    split: str | None,
    out: Output | None,
    gallery: Path | str | None = None,
    vectors: Mapping[str, Path | str] | None = None,
) -> Evaluation:
    run = predictor.run
    if out:
        check_folder(out, "--out")
        for name in FILES:
            require_replaceable(out / name)
    split = (split or ("test" if corpus.has_own_test else "all")).lower()
    if split not in (*SPLITS, "all"):
        raise UserError(f"--split is {split!r}, and must be train, dev, test or all.")
    renamed = _renaming(run, corpus, mapping)
    chosen = corpus if split == "all" else corpus.split(split)
    chosen, on_seen = _without_seen(predictor, corpus, chosen)
    unknown = Counter(name for u in chosen for name in corpus.targets.names_in(u.label) if name not in renamed)
    chosen = chosen.relabelled(run.targets, renamed)
    if not any(u.label for u in chosen):
        raise UserError(
            f"{corpus.source} has no {f'{split} ' * (split != 'all')}row with a label that {run.output} knows. "
            f"Its labels are {', '.join(corpus.labels) or 'none'}, and the run's are "
            f"{', '.join(run.targets.names)}. Pair them with --map THEIRS=RUNS."
        )
    _require_inputs(predictor, chosen)
    with progress.task("Predicting", sum(map(len, chosen.dialogues)), "rows") as advance:
        table = predictor.predict(chosen, gallery, advance, vectors)
    note_incomplete_rows(table)
    truth, predicted = (run.targets.encode(table[column].to_pylist()) for column in ("label", "predicted"))
    metrics = score(truth, predicted, run.targets)

    rows = f"{'all rows' if split == 'all' else f'the {split} split'} of {corpus.source}"
    changes = [f"{theirs} as {own}" for theirs, own in renamed.items() if label_key(theirs) != label_key(own)]
    protocol = [f"{predictor.title}, scored on {rows}", *changes, *on_seen]
    protocol += ["features centred on each speaker's unlabelled rows"] * run.recipe.train.centre_speakers
    details: list[Block] = [scores_table(f"{predictor.title} on {rows}", {split: metrics}, run.targets, run.metric)]
    details += [by_target_table(metrics, truth, run.targets), f"Protocol: {'; '.join(protocol)}."]
    if unknown:
        counted = ", ".join(f"{name} ({count:,} rows)" for name, count in unknown.most_common())
        details.append(f"Not scored, since the run lacks them: {counted}. Pair labels with --map THEIRS=RUNS.")
    if out:
        record = {**metrics, "unknown_labels": unknown, "protocol": "; ".join(protocol)}
        for name, content in zip(FILES, (parquet_bytes(table), json.dumps(record, indent=2).encode()), strict=True):
            write_output(out / name, content)
        details.append(f"Wrote {out}")
    return Evaluation(metrics, dict(unknown), table, details)


def _renaming(run: Run, corpus: Manifest, mapping: Mapping[str, str]) -> dict[str, str]:
    """The run's name for each of the corpus's labels that has one."""
    task = run.targets.task
    if corpus.labels and corpus.task != task and (task, corpus.task) != ("multilabel", "classes"):
        raise UserError(f"{run.output} has the task {task}, and {corpus.source} {corpus.task}. Give --task {task}.")
    key_of = key_for(corpus.labels, run.targets.names)
    theirs, own = ({key_of(name): name for name in names} for names in (corpus.labels, run.targets.names))
    renamed = {name: own[key] for key, name in theirs.items() if key in own}
    for source, target in mapping.items():
        if key_of(source) not in theirs or key_of(target) not in own:
            raise UserError(
                f"--map {source}={target} must name a label of {corpus.source} ({', '.join(corpus.labels)}), "
                f"and then one of the run's ({', '.join(run.targets.names)})."
            )
        renamed[theirs[key_of(source)]] = own[key_of(target)]
    if task == "continuous" and len(set(renamed.values())) < len(renamed):
        raise UserError("--map gives two continuous targets the same name. Map each to another.")
    return renamed


def _without_seen(predictor: Predictor, corpus: Manifest, chosen: Manifest) -> tuple[Manifest, list[str]]:
    """Leaves out what any run or its fine-tuned encoder learnt from. Corpora overlap, as MELD and EmoryNLP do.

    A seen row in an otherwise new dialogue stays as context. Also returns the words for the protocol.
    """
    seen = defaultdict[str, set[int]](set)
    for run in predictor.runs:
        for name, positions in seen_rows(run, corpus, chosen, predictor.reads()).items():
            seen[name] |= positions
    kept = [dialogue for dialogue in chosen.dialogues if len(seen[id_of(dialogue)]) < len(dialogue)]
    if chosen.dialogues and not kept:
        raise UserError(
            f"{predictor.title} was trained on all these dialogues of {chosen.source}. Give another corpus."
        )
    left_out = []
    if dialogue_count := len(chosen.dialogues) - len(kept):
        left_out.append(f"{dialogue_count:,} dialogues")
    if row_count := sum(len(seen[id_of(dialogue)]) for dialogue in kept):
        left_out.append(f"{row_count:,} {'further ' if dialogue_count else ''}rows")
    notes = [f"without {' and '.join(left_out)} that it was trained on"] if left_out else []
    unseen = tuple(without_labels(dialogue, seen[id_of(dialogue)]) for dialogue in kept)
    return replace(chosen, dialogues=unseen), notes


def _require_inputs(predictor: Predictor, chosen: Manifest) -> None:
    """As in training, a score never rests on an input that is mostly masked."""
    for medium in predictor.reads(MEDIA):
        require_media(chosen, medium)
    if predictor.reads(["text"]):
        require_text(chosen, "evaluate a run that reads no text")
