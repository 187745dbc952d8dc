"""Counts a feature's stored rows by split, status and reason."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from erc_platform.corpora.dialogues import split_of
from erc_platform.corpora.manifest import SPLITS, Manifest
from erc_platform.errors import UserError
from erc_platform.features.index import indexed
from erc_platform.features.spec import FeatureSpec
from erc_platform.features.store import Store

ENTRIES_AT_A_TIME = 4096


@dataclass(frozen=True)
class Coverage:
    spec: FeatureSpec
    counts: Counter[tuple[str, str, str | None]]

    @classmethod
    def of(cls, spec: FeatureSpec, manifest: Manifest, store: Store) -> Coverage:
        index, counts = indexed(store, spec, manifest.dialogues), Counter[tuple[str, str, str | None]]()
        files = pa.array(map(spec.stem, manifest.dialogues), pa.string())
        splits = pa.array(map(split_of, manifest.dialogues), pa.string()).take(pc.index_in(index["file"], files))
        for batch in index.set_column(0, "split", splits).to_batches(ENTRIES_AT_A_TIME):
            for split, status, reason, rows in zip(*batch.to_pydict().values(), strict=True):
                if split:
                    counts[split, status, reason] += rows
        return cls(spec, counts)

    def statuses(self, split: str | None = None) -> Counter[str]:
        return Counter(status for where, status, _ in self.counts.elements() if split in (None, where))

    def reasons(self, split: str | None = None) -> str:
        counts = Counter(reason for where, _, reason in self.counts.elements() if reason and split in (None, where))
        return "; ".join(f"{count} {reason}" for reason, count in sorted(counts.items(), key=lambda c: (-c[1], c[0])))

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
