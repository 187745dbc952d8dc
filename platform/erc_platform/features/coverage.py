"""Counts a feature's stored rows by split, status and reason."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from erc_platform.corpora.manifest import SPLITS, Manifest
from erc_platform.errors import UserError
from erc_platform.features.spec import FeatureSpec
from erc_platform.features.store import Store

Statuses = dict[str, list[Counter[tuple[str, str | None]]]]
"""By a feature's folder, each dialogue's counts of a status with a reason."""


@dataclass(frozen=True)
class Coverage:
    spec: FeatureSpec
    counts: Counter[tuple[str, str, str | None]]

    @classmethod
    def of(cls, spec: FeatureSpec, manifest: Manifest, store: Store, known: Statuses) -> Coverage:
        """`known` is filled in, and spares the reading for the same dialogues in other splits."""
        if spec.folder not in known:
            tables = store.read_each(spec, manifest.dialogues, ["status", "reason"])
            known[spec.folder] = [Counter(zip(*table.to_pydict().values(), strict=True)) for table in tables]
        counts = Counter[tuple[str, str, str | None]]()
        for dialogue, own in zip(manifest.dialogues, known[spec.folder], strict=True):
            counts.update({(dialogue[0].split, *key): count for key, count in own.items()})
        return cls(spec, counts)

    def statuses(self, split: str | None = None) -> Counter[str]:
        return Counter(status for where, status, _ in self.counts.elements() if split in (None, where))

    def reasons(self, split: str | None = None) -> str:
        counts = Counter(reason for where, _, reason in self.counts.elements() if reason and split in (None, where))
        return "; ".join(f"{count} {reason}" for reason, count in counts.most_common())

    def cuts(self) -> Counter[str]:
        """By reason, the rows that were not read to their end."""
        return Counter(reason for _, status, reason in self.counts.elements() if reason and status == "ok")

    def require_most(self) -> None:
        """A model is never trained or scored on a modality that is mostly masked."""
        for split in SPLITS:
            statuses = self.statuses(split)
            if statuses["ok"] < statuses.total() / 2:
                raise UserError(
                    f"features.{self.spec.name}: only {statuses['ok']} of {statuses.total()} {split} rows have it "
                    f"({self.reasons(split)}). Check the data and the feature's settings, or take it out of `inputs`."
                )
