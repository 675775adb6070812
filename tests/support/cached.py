"""Photos that are larger than a cache's copies of them, and a dataset that opens them."""

import numpy as np
from PIL import Image
from torch.utils.data import Dataset

from fastload._cache.format import manifest
from fastload._tools.cli.photos import photo_like


class Photos(Dataset):
    """`load` takes a file's path."""

    def __init__(self, files, load):
        self.files, self.load = [*map(str, files)], load

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        return self.load(self.files[index]), index


def write_photos_and_masks(root):
    """Eight JPEGs. Beside each is its mask, in grey, with a palette, and as an array."""
    root.mkdir()
    sizes = [(480, 360), (300, 420), (400, 400), (512, 300)]
    for number in range(8):
        photo = photo_like(number, (60, 45)).resize(sizes[number % 4], Image.Resampling.BICUBIC)
        photo.save(root / f"{number}.jpg", quality=95)
        mask = Image.fromarray(labels := np.asarray(photo.convert("L")) // 64)
        mask.save(root / f"{number}.png", compress_level=1)
        mask.putpalette([0, 0, 0, 200, 0, 0, 0, 200, 0, 0, 0, 200])
        mask.save(root / f"{number}.palette.png", compress_level=1)
        np.save(root / f"{number}.npy", labels[:8, :8])
    return sorted(root.glob("*.jpg"))


def write_large_photos(root, size, count=8):
    """An ImageFolder's tree of smooth JPEGs, each far smaller than its pixels."""
    (root / "a").mkdir(parents=True)
    for number in range(count):
        photo = photo_like(number, (60, 45)).resize(size, Image.Resampling.BICUBIC)
        photo.save(root / "a" / f"{number:02}.jpg", quality=90)
    return root


LOSSY = {"cache_resolution": 256}


def stored(cache):
    return sorted({str(shard.settings) for shard in manifest.read(cache).shards})
