"""Takes a known dataset's files from a cache, as its batches are read."""

import ctypes
import dataclasses
import functools
import io
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._cache.build import datasets, masks, publishing
from fastload._cache.build.originals import Originals
from fastload._cache.format import identity
from fastload._cache.format.identity import Fingerprint
from fastload._cache.format.settings import Settings
from fastload._cache.read.lookup import CONFIRMED_FILES, CacheLookup, Flags, original_of
from fastload._cache.read.storage_policy import Image
from fastload._cache.read.uses import Use, use_of
from fastload._cache.virtual_files import gone_warning
from fastload._compile.datasets.leaves import Leaf
from fastload._compile.datasets.table import Table
from fastload._ir.request import Request
from fastload._ir.sources import RecordKind, Records, Rows
from fastload._pipeline.read_ahead import ReadAhead
from fastload._runtime import pillow
from fastload._runtime.threads import ThreadPools

_PROBES = 16  # Of a dataset's files, to tell whether they are masks.


class HeldFiles(NamedTuple):
    """For the reading stage. See csrc/read/file_job.h."""

    fingerprints: _core.KeyTable
    records: NDArray[np.int32]
    notifications: _core.Notifications


class CachedFiles:
    """It lasts while the dataset and the cache stay the same.

    Attributes:
        sources: The dataset's, with the record that each file was last found to have.
        is_done: Whether each row has a record, or has been offered for one.
    """

    def __init__(self, lookup: CacheLookup, table: Table, leaves: Sequence[Leaf]) -> None:
        self.lookup, self._table, self._leaves = lookup, table, leaves
        self._starts = np.cumsum([0, *(len(leaf.labels) for leaf in leaves)])
        self._uses = [use_of((), part.transform.compiled, (1, 1)) for part in table.parts]
        index, old = lookup.index, table.sources
        self._rankings = {x: lookup.ranking(x, self._may_lose) for x in dict.fromkeys(self._uses)}
        rows = np.empty((len(self._uses), len(index.hints.digests)), np.int32)
        for part, use in enumerate(self._uses):
            found, is_final = self._rankings[use].find(index.hints.digests)
            rows[part] = np.where(is_final | bool(lookup.filler.error), found, -1)
        self._held = HeldFiles(index.hints.table, rows, _core.Notifications())
        records = (
            np.zeros(len(old.parts), _core.RECORD) if old.records is None else old.records.copy()
        )
        self.sources = dataclasses.replace(
            old, records=records, memories=(*old.memories, index.maps)
        )
        self._records, self._read_ahead = records, ReadAhead()
        self._checked = np.zeros(len(records), np.int64)  # 1 more than the changes at that time.
        self.is_done: NDArray[np.bool_] = records["kind"] != RecordKind.FILE
        self.has_missed = False

    def begin_epoch(self, table: Table, leaves: Sequence[Leaf]) -> None:
        """The files are the same, but the labels and the indices may be new."""
        self._table, self._leaves, self.has_missed = table, leaves, False
        vars(self).pop("_originals", None)
        self._held.notifications.check_folders()

    @property
    def held(self) -> HeldFiles | None:
        return None if self.lookup.flags[Flags.IS_DISTRUSTED] else self._held

    def moment(self) -> int:
        """It is the same for as long as no watched file has changed."""
        return self._held.notifications.changes() + 1

    def are_unchanged(self, rows: Rows, moment: int) -> bool:
        return bool((self._checked[rows] == moment).all())

    @functools.cached_property
    def _originals(self) -> list[Originals]:
        """By leaf. Their paths are the ones that the cache knows them by."""
        return [datasets.of_leaf(leaf, self._table.sources.folder) for leaf in self._leaves]

    def _place(self, row: int) -> tuple[str, str]:
        """A file's path, and its dataset's folder."""
        number = int(self._starts.searchsorted(row, "right")) - 1
        source = self._originals[number]
        return source.paths[row - self._starts[number]], source.roots[0]

    @functools.cached_property
    def _may_lose(self) -> bool:
        """Where many of the files may be masks, the others may be masks with fine detail."""
        if not any(x.size for x in self.lookup.index.by_hand):
            return True
        sources, index = self._table.sources, self.lookup.index
        files = [
            sources.path(row)
            for row in range(0, len(sources.parts), len(sources.parts) // _PROBES or 1)
        ]
        files = [str(file) for file in files if file]
        keys = index.hints.table.find(identity.fingerprints(files)[0])
        verdicts: list[bool | None] = []
        for file, key in zip(files, keys.tolist(), strict=True):
            row = index.catalog.table.get(index.hints.digest(key)) if key >= 0 else -1
            verdicts.append(
                bool(index.stored["may_be_mask"][row]) if row >= 0 else masks.file_may_be_mask(file)
            )
        return not masks.are_many(verdicts.count(True), verdicts.count(False))

    def is_believed(self, job: "_core.FileJob", request: Request) -> bool:
        """False if the fingerprints that it has gone by have turned out to be made up."""
        if self.lookup.flags[Flags.CONFIRMED] < CONFIRMED_FILES:
            keys, is_coarse = job.keys(), job.fingerprints()[:, identity.IS_COARSE] != 0
            doubtful = (keys >= 0) & (is_coarse | (keys >= self._held.records.shape[1]))
            for image in np.flatnonzero(doubtful).tolist():
                path = str(request.sources.path(request.rows[image]))
                self.lookup.trusts(path, int(keys[image]), bool(is_coarse[image]))
        return self.held is not None or not (job.keys() >= 0).any()

    def collect(
        self, job: "_core.FileJob", rows: Rows, moment: int, pools: ThreadPools | None
    ) -> tuple[Records, NDArray[np.bool_]]:
        """A batch's records, and which of them `sources` had. It offers none without `pools`."""
        records, keys, index = job.records(), job.keys(), self.lookup.index
        is_held, parts = keys >= 0, self._table.sources.parts[rows]
        found = np.full(len(rows), -1)
        if is_held.any():
            hints = keys[is_held] % self._held.records.shape[1]
            found[is_held] = self._held.records[parts[is_held], hints]
            self._checked[rows] = moment * (is_held & (job.watched() != 0))
            self.is_done[rows[is_held]] = True
        else:
            self._checked[rows] = 0
        is_file = ~is_held
        if (own := self._table.sources.records) is not None:
            is_file &= own["kind"][rows] == RecordKind.FILE
        if is_file.any():
            self._look_up_by_contents(job, records, rows, np.flatnonzero(is_file), found, pools)
        if len(cached := np.flatnonzero(found >= 0)):
            records[cached] = self._records[rows[cached]] = index.records[found[cached]]
            self._note_loss(found[cached[0]], self._uses[parts[cached[0]]])
            if pools:
                self._read_ahead.request(self.sources, rows[cached], pools)
        return records, ~is_file

    def _note_loss(self, row: int, use: Use) -> None:
        kind = self.lookup.index.catalog.row(row)[0].settings
        if (kind, True) in self.lookup.ranked(use) and not (
            use.resize and kind == Settings.holding(use.resize)
        ):
            self.lookup.note_loss(kind, use)

    def _look_up_by_contents(
        self,
        job: "_core.FileJob",
        records: Records,
        rows: Rows,
        images: Rows,
        found: Rows,
        pools: ThreadPools | None,
    ) -> None:
        fingerprints, offers, offered = job.fingerprints(), [], []
        for image, row in zip(images.tolist(), rows[images].tolist(), strict=True):
            if not isinstance(self.sources.files[row], str | bytes | os.PathLike):
                continue
            (path, root), use = self._place(row), self._uses[self.sources.parts[row]]
            fingerprint, record = Fingerprint.of_row(fingerprints[image]), records[image]
            if fingerprint.size < 0:
                found[image] = self._row_of_gone(path, use)
                continue
            is_read = record["kind"] == RecordKind.ENCODED
            contents = (
                ctypes.string_at(int(record["address"]), int(record["length"])) if is_read else None
            )
            original = original_of(path, contents, None, fingerprint)
            ranking = self._rankings[use]
            place = ranking.table.get(original.digest)
            found[image] = ranking.rows[place]
            if pools and (contents or os.access(path, os.R_OK)):
                height, width = record["original_size"].tolist()
                if not height:
                    with io.BytesIO(contents) if contents else open(path, "rb") as stream:
                        height, width = pillow.size_of(stream)
                if height:
                    about = Image(height, width, 3, fingerprint.size, self._may_lose, True)
                    offers.append(
                        self.lookup.offer(
                            original, use, about, bool(ranking.is_final[place]), root=root
                        )
                    )
                    offered.append(row)
                else:
                    self.is_done[row], self.lookup.filler.skipped[path] = True, "it is no image"
        if offers:
            self.has_missed = True
            self.is_done[offered] = self.lookup.filler.offer(offers)

    @functools.cached_property
    def _last_resorts(self) -> dict[Use, Any]:
        """Where an original is gone, any copy is better than none."""
        kinds = sorted(self.lookup.index.kinds, key=Settings.faithfulness, reverse=True)
        return {
            use: self.lookup.ranking(
                use, self._may_lose, [x for x in kinds if use.side or not x.size]
            )
            for use in self._rankings
        }

    def _row_of_gone(self, path: str, use: Use) -> int:
        row = int(self._last_resorts[use].find(self.lookup.index.paths.find([path]))[0][0])
        if row >= 0:
            self.lookup.warning_log.setdefault(
                "originals gone", gone_warning(self.lookup.path, path)
            )
        return row

    def flush(self) -> None:
        """Commits what has been offered, and lists a dataset that is whole, for CachedDataset."""
        self.lookup.filler.flush(self._publish if self.has_missed else None)

    def _publish(self) -> None:
        is_used = np.zeros(len(self.is_done) + 1, bool)
        is_used[self._table.indexing.all_rows()] = True
        for source, start in zip(self._originals, self._starts.tolist(), strict=False):
            is_whole = source.paths and is_used[start : start + len(source.paths)].all()
            if is_whole and datasets.has_whole_labels(source):
                filler = self.lookup.filler
                publishing.publish_if_whole(
                    self.lookup.path, source, self.lookup.policy.lossy, filler.skipped
                )

    def descriptions(self) -> list[str]:
        verdicts: dict[Settings, bool] = {}
        for use, ranking in self._rankings.items():
            is_used = np.zeros(len(self.lookup.index.records) + 1, np.uint8)
            best = ranking.table.find(self.lookup.index.digests[ranking.rows[:-1]])
            is_used[ranking.rows[best]] = 1 + ranking.is_lossy[best]
            for settings, kind in self.lookup.index.kinds.items():
                if most := is_used[kind.start : kind.start + len(kind.digests)].max(initial=0):
                    verdicts[settings] = verdicts.get(settings, False) or bool(most > 1)
            lossy, resize = self.lookup.policy.lossy, use.resize
            is_small = resize and np.prod(resize.size or (resize.short_side,) * 2) <= 128 * 128
            if lossy and self.lookup.policy.allows_loss(use) and not is_small:
                verdicts.setdefault(lossy, True)
        return self.lookup.describe(verdicts.get)
