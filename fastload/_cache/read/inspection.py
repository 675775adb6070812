"""What `fastload cache info`, `verify` and `show` report."""

import zlib

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from fastload._cache.build.progress import progress_bar
from fastload._cache.format import container, folder, listings, manifest, names, shards
from fastload._cache.format.location import Location
from fastload._cache.format.manifest import Entry, File, Listing, Manifest, Names, Shard
from fastload._cache.read.reader import open_dataset
from fastload._cache.remote.store import StoreError
from fastload._ir.errors import CacheError

_CELL, _CAPTION, _COLUMNS = 160, 16, 8
_MOST_CLASSES = 30
_NO_RECORDS = np.zeros(0, shards.INDEX)


def describe(path: Location, every_class: bool = False) -> str:
    """Raises CacheError."""
    current = manifest.read(path)
    missing = current.missing(path)
    present = current.without(missing)
    for file in present.files():
        container.check_size(path, file)
    total = sum(file.bytes for file in present.files())
    lines = [
        f"{path}: format version {current.version}, {len(current.shards):,} shards, "
        f"{total / 1e6:,.1f} MB"
    ]
    for settings in dict.fromkeys(shard.settings for shard in current.shards):
        some = [shard for shard in current.shards if shard.settings == settings]
        count, size = sum(x.records for x in some), sum(x.file.bytes for x in some)
        lines.append(
            f"  {count:,} records ({settings}): {size / 1e6:,.1f} MB, "
            f"{size / max(count, 1) / 1e3:,.1f} kB an image"
        )
    for listing in present.listings:
        lines += _about(path, current, listing, every_class)
    listed = {root for listing in current.listings for root in listing.roots}
    for root in dict.fromkeys(x.root for x in current.names if x.root not in listed):
        count = sum(entry.files for entry in current.names if entry.root == root)
        lines += [root, f"  {count:,} files, for loaders with cache="]
    if count := sum(shard.records for shard in current.shards if shard.from_memory):
        lines.append(f"{count:,} records are of images that a dataset held in memory.")
    lines += [f"{name} is missing." for name in missing]
    lines += [f"{name} is not in the manifest." for name in folder.strays(path, current)]
    return "\n".join(lines)


def _about(path: Location, current: Manifest, listing: Listing, every_class: bool) -> list[str]:
    def counted(samples: listings.Samples, classes: list[str]) -> str:
        labels, counts = np.unique(samples.labels, return_counts=True)
        each = [
            f"{classes[label] if 0 <= label < len(classes) else label} ({count:,})"
            for label, count in zip(labels.tolist(), counts.tolist(), strict=True)
        ]
        if len(each) > _MOST_CLASSES and not every_class:
            each[_MOST_CLASSES:] = [f"and {len(each) - _MOST_CLASSES:,} more; see --classes"]
        return f"{len(samples.paths):,} images in {len(classes):,} classes: {', '.join(each)}"

    samples = listings.read(path, current, listing)
    splits = listings.splits_among(listing.classes)
    lines = [f"split {x}: {counted(*listings.split(path, listing, samples, x))}" for x in splits]
    lines = lines or [counted(samples, list(listing.classes))]
    lines.append(f"{listing.settings}; built by {'a loader' if listing.automatic else 'hand'}")
    if listing.replaced:
        lines.append(f"replaced by a build that lacks some images; source={listing.file.name!r}")
    skipped = listings.read_skipped(path, listing)
    lines += [f"skipped {file} ({error})" for file, error in skipped.items()]
    return [", ".join(listing.roots), *(f"  {line}" for line in lines)]


def verify(path: Location) -> tuple[int, list[CacheError]]:
    """Checks every byte. Gives the number of sound records, and an error for each bad file."""
    current, sound, errors = manifest.read(path), 0, list[CacheError]()
    entries: list[Entry] = [*current.shards, *current.names, *current.listings]
    with progress_bar("Verifying", sum(x.file.bytes for x in entries), "B") as bar:
        for entry in entries:
            try:
                if isinstance(entry, Shard):
                    sound += _verify(path, entry.file, shards.read_index(path, entry))
                elif isinstance(entry, Names):
                    _verify(path, entry.file, _NO_RECORDS)
                    names.read_table(path, entry)
                    names.path_keys(path, entry)
                else:
                    _verify(path, entry.file, _NO_RECORDS)
                    if not errors:  # A listing needs the shards.
                        open_dataset(path, entry.file.name)
                        listings.read_skipped(path, entry)
            except StoreError:
                raise
            except CacheError as error:
                errors.append(error)
            bar.update(entry.file.bytes)
    return sound, errors


def _verify(path: Location, file: File, index: NDArray[np.void]) -> int:
    """Reads the file once, for its own checksum and for those of its records."""
    records = sorted(index[["offset", "length", "checksum"]].tolist(), reverse=True)
    total, held, start, are_sound = 0, bytearray(), 0, True
    for piece in container.pieces(path, file):
        total = zlib.crc32(piece, total)
        held += piece
        while records and sum(records[-1][:2]) <= start + len(held):
            offset, length, checksum = records.pop()
            are_sound &= zlib.crc32(held[offset - start : offset - start + length]) == checksum
        done = min(records[-1][0] - start, len(held)) if records else len(held)
        del held[:done]
        start += done
    if total != file.crc32:
        raise container.damage(path, file.name, "fails its checksum")
    if not are_sound:
        raise container.damage(path, file.name, "has a damaged record")
    return len(index)


def contact_sheet(path: Location, count: int, source: str | None) -> Image.Image:
    """Images from all over a dataset, or over each of them, with their classes."""
    every = manifest.read(path).datasets()
    best = {listings.best(y for y in every if y.roots == x.roots).file.name for x in every}
    datasets = [open_dataset(path, x) for x in ([source] if source or not best else sorted(best))]
    datasets.sort(key=lambda dataset: dataset[0].roots)
    samples = [(x, index) for x in datasets for index in range(len(x[2]))]
    chosen = np.linspace(0, len(samples) - 1, min(count, len(samples))).round().astype(int)
    columns = min(_COLUMNS, len(chosen))
    rows = -(-len(chosen) // columns)
    sheet = Image.new("RGB", (columns * _CELL, rows * (_CELL + _CAPTION)), "white")
    pen = ImageDraw.Draw(sheet)
    for place, ((_, reader, labels, classes), index) in enumerate(samples[i] for i in chosen):
        image, label = reader.image(reader.paths[index]), labels[index]
        image.thumbnail((_CELL - 4, _CELL - 4))
        left, top = place % columns * _CELL, place // columns * (_CELL + _CAPTION)
        sheet.paste(image, (left + (_CELL - image.width) // 2, top + (_CELL - image.height) // 2))
        name = classes[label] if 0 <= label < len(classes) else ""
        caption = f"{label}: {name}".encode("ascii", "replace").decode()  # The font has no more.
        pen.text((left + 4, top + _CELL), caption[:26], fill="black")
    return sheet
