"""Stores the images that a traced dataset opens, as its plan says."""

from collections.abc import Sequence

from fastload._cache.build import sharing
from fastload._cache.build.builder import Builder, broken
from fastload._cache.build.originals import Originals
from fastload._cache.build.store import Store, commit
from fastload._cache.format import folder, identity, manifest
from fastload._cache.format.identity import Keys, Original
from fastload._cache.format.location import Location
from fastload._cache.format.settings import FILES, Settings
from fastload._cache.read.storage_policy import StoragePolicy

_WHOLE = FILES, False


class CacheBuilder:
    """Images in memory are stored as they come, and files once all are known."""

    def __init__(
        self,
        path: Location,
        plan: StoragePolicy,
        progress: bool,
        strict: bool = False,
        patience: float | None = None,
        by_hand: Settings | None = None,
    ) -> None:
        """With `patience`, it is a build of its own, after which the originals may go."""
        self.path, self.plan, self.progress = path, plan, progress
        self.added = 0
        self.skipped: dict[str, str] = {}
        self.warning_log: dict[str, str] = {}
        self._strict, self._patience, self._by_hand = strict, patience, by_hand
        self._files: dict[tuple[Settings, bool], set[str]] = {}
        self._stores: dict[tuple[Settings, bool], Store] = {}
        self._digests: list[Keys] = []

    def add(self, images: Sequence[tuple[int, str | bytes]], name: str) -> None:
        """Each has its number in its sample. All ranks give a `name` to the same images."""
        held: dict[tuple[Settings, bool], list[Original]] = {}
        for number, image in images:
            slot = self.plan.slot(number)
            for kind in ((settings, slot.are_photos) for settings in slot.copies):
                if isinstance(image, str):
                    self._files.setdefault(kind, set()).add(image)
                elif kind[0] != FILES:  # Whatever holds its bytes also holds its labels.
                    held.setdefault(kind, []).append(Original.in_memory(image))
        for kind, originals in held.items():
            self._store(kind, originals, name)

    def _store(self, kind: tuple[Settings, bool], originals: list[Original], name: str) -> None:
        def skip(original: Original, error: Exception) -> None:
            image = f"an image of {name}"
            self.skipped[image] = f"{type(error).__name__}: {error}"
            if self._strict:
                raise broken(image, self.skipped[image]) from error

        def lacks_any() -> bool:
            if folder.exists(self.path):
                manifest.consistently(self.path, lambda x: store.refresh(x.present(self.path)))
            return bool((store.held.find(digests) < 0).any())

        if kind not in self._stores:
            self._stores[kind] = Store(self.path, *kind, by_hand=kind[0] == self._by_hand)
        store, lock = self._stores[kind], sharing.lock_name(kind, name)
        digests = identity.keys_of(original.digest for original in originals)
        if lacks_any():
            with folder.writing(self.path):
                folder.prepare(self.path)
                with folder.lock(self.path, lock, wait=True):
                    if lacks_any():
                        with store.draft(lock, originals, skip) as drafts:
                            commit(self.path, drafts)
            lacks_any()
        self._digests.append(digests[store.held.find(digests) >= 0])

    def finish(self) -> None:
        """Raises Unwritable or CacheError."""
        stores = list(self._stores.values())
        # The files themselves come last, since the other copies may add to them.
        for kind in sorted({*self._files, _WHOLE}, key=lambda x: (x == _WHOLE, repr(x))):
            if not (files := self._files.get(kind)):
                continue
            settings, are_photos = kind
            builder = Builder(self.path, Originals.unlabelled(sorted(files), are_photos), settings)
            builder.store.by_hand = settings == self._by_hand
            if (~builder.stored() & (builder.inventory.sizes >= 0)).any():
                builder.build(
                    progress=self.progress, strict=self._strict, patience=self._patience or 0
                )
            if self._patience is not None:
                builder.name_all()
                if are_photos and (doubtful := builder.masks()[1]):
                    self._files.setdefault(_WHOLE, set()).update(doubtful)
            self._digests.append(builder.inventory.digests[builder.stored()])
            self.skipped |= builder.skipped
            stores.append(builder.store)
        for store in stores:
            self.added += store.added
            self.warning_log |= store.warning_log

    def kinds(self) -> list[Settings]:
        """Of the records that the images have."""
        return [*dict.fromkeys(settings for settings, _ in (*self._stores, *self._files))]

    def digests(self) -> Keys:
        """Of the images that have records, some of them more than once."""
        return identity.joined(self._digests)
