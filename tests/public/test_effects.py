"""The user's code runs once, as under torch's loader, and its files and its process are safe."""

import multiprocessing
import os
import pickle
import shutil
import sys
import threading
import time
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps, PngImagePlugin
from torch.utils import data
from torchvision import transforms as v1
from torchvision.transforms import functional as tf

from support.arrays import assert_equal, seeded, write_photos
from support.common import StockLoader
from support.launching import run
from support.tracing import Code

import fastload
from fastload import DataLoader

TRANSFORM = v1.Compose([v1.RandomResizedCrop(100), v1.ToTensor()])


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("effects"), 12)


def load(file):
    return TRANSFORM(Image.open(file).convert("RGB"))


class Log:
    """Counts calls in any process."""

    NAMES = "sample", "collate_fn", "target_transform", "worker_init_fn"

    def __init__(self):
        self._counts = multiprocessing.Array("i", len(self.NAMES))

    def of(self, name, function):
        def counted(value):
            with self._counts.get_lock():
                self._counts[self.NAMES.index(name)] += 1
            return function(value)

        return counted

    def counts(self):
        return dict(zip(self.NAMES, self._counts, strict=True))


def installed(*arguments, **options):
    fastload.install()
    return data.DataLoader(*arguments, **options)


LOADERS = {
    "DataLoader": DataLoader,
    "wrap_dataset": lambda x, *rest, **more: StockLoader(fastload.wrap_dataset(x), *rest, **more),
    "install": installed,
}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("kind", LOADERS)
def test_each_function_is_called_as_often_as_by_torch(photos, kind, workers):
    def epoch_of(make):
        log = Log()
        label = log.of("target_transform", len)
        options = {
            "collate_fn": log.of("collate_fn", data.default_collate),
            "worker_init_fn": log.of("worker_init_fn", int),
        }
        dataset = Code(photos, log.of("sample", lambda file: (load(file), label(file))))
        try:
            loader = make(dataset, 4, num_workers=workers, **options)
            getattr(loader, "explain", int)()
            assert not any(log.counts().values())
            return seeded(loader), log.counts()
        finally:
            fastload.uninstall()

    assert_equal(epoch_of(LOADERS[kind]), epoch_of(StockLoader))


def test_workers_run_no_further_ahead_than_torchs(photos):
    log = Log()
    batches = iter(DataLoader(Code(photos * 4, log.of("sample", load)), 2, num_workers=2))
    for _ in range(3):
        next(batches)
        time.sleep(0.1)
    assert log.counts()["sample"] <= 2 * (3 + 2 * 2)


def test_a_collate_fn_runs_in_the_worker_on_images_that_are_still_deferred(photos):
    def collate(samples):
        return torch.stack(samples), data.get_worker_info().id, torch.rand(1)

    dataset, options = Code(photos, load), {"num_workers": 2, "collate_fn": collate}
    loader = DataLoader(dataset, 4, **options)
    assert_equal(seeded(loader), seeded(StockLoader(dataset, 4, **options)))
    assert "on proxies" in str(loader.explain()) and "needed at once" not in str(loader.explain())


def test_getitems_may_give_a_whole_batch(photos):
    class Batches(Code):
        def __getitems__(self, indices):
            return {"images": torch.stack([self[x] for x in indices])}

    dataset = Batches(photos, load)
    ours, theirs = (seeded(kind(dataset, 4, collate_fn=dict)) for kind in (DataLoader, StockLoader))
    assert_equal(ours, theirs)


def shrink(file, image):
    image.resize((20, 20)).save(file)


def overwrite_in_place(file, image):
    with open(file, "r+b") as stream:
        stream.write(bytes(os.path.getsize(file)))


CHANGES = {
    "saved over": shrink,
    "saved over as it is": lambda file, image: image.save(file),
    "overwritten in place": overwrite_in_place,
    "emptied": lambda file, image: os.truncate(file, 0),
    "deleted": lambda file, image: os.remove(file),
}


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("change", CHANGES)
def test_a_dataset_may_do_anything_to_a_file_that_it_has_read(photos, tmp_path, change, workers):
    def outcome(kind):
        (folder := tmp_path / kind.__module__).mkdir()
        files, opened = [shutil.copy(x, folder) for x in photos[:6]], []

        def sample(file):
            opened.append((file, image := Image.open(file).convert("RGB")))
            if len(opened) > 1:  # That of the sample before, which may be in the batch before.
                CHANGES[change](*opened.pop(0))
            return TRANSFORM(image)

        batches = seeded(kind(Code(files, sample), 3, num_workers=workers))
        return batches, {x.name: x.read_bytes() for x in sorted(folder.iterdir())}

    assert_equal(outcome(DataLoader), outcome(StockLoader))


def damaged_png(photo, path, has_right_checksum):
    Image.open(photo).save(path)
    contents = bytearray(path.read_bytes())
    start = contents.index(b"IDAT")
    end = start + 4 + int.from_bytes(contents[start - 4 : start], "big")
    contents[start + 6 : start + 400] = b"\xff" * 394
    if has_right_checksum:
        contents[end : end + 4] = zlib.crc32(contents[start:end]).to_bytes(4, "big")
    path.write_bytes(contents)
    return path


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("collate_fn", [None, lambda x: data.default_collate(x)])
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("shows_late", [False, True])
def test_a_damaged_file_reaches_the_datasets_handler(
    photos, tmp_path, shows_late, workers, collate_fn
):
    files, log = [*photos[:3], damaged_png(photos[3], tmp_path / "bad.png", shows_late)], Log()

    def sample(file):
        try:
            return tf.to_tensor(Image.open(file).convert("RGB").resize((100, 100)))
        except OSError:
            return torch.zeros(3, 100, 100)

    loader = DataLoader(
        Code(files, log.of("sample", sample)), 4, None, None, None, workers, collate_fn
    )
    assert_equal(seeded(loader), seeded(StockLoader(Code(files, sample), 4)))
    assert log.counts()["sample"] == 4 or shows_late


def test_load_means_now(photos, tmp_path):
    def is_sound(file):
        try:
            with Image.open(file) as image:
                image.load()
        except OSError:
            return False
        return True

    files = [photos[0], damaged_png(photos[0], tmp_path / "bad.png", False)]
    assert next(iter(DataLoader(Code(files, is_sound), 2, engine="cpu"))).tolist() == [True, False]


def functions():
    cv2 = sys.modules.get("cv2")
    return [
        *(np.array, np.asarray, torch.tensor, torch.from_numpy, data.get_worker_info),
        *(Image.open, Image.fromarray, ImageOps.invert, Image.OPEN["PNG"][0], tf.to_tensor),
        *(v1.Compose.__call__, cv2 and cv2.imread, cv2 and cv2.resize),
    ]


def test_no_thread_can_get_hold_of_a_hook(photos):
    before, seen = functions(), []

    def sample(file):
        image = Image.open(file).convert("RGB")
        seen.append(functions())
        thread = threading.Thread(target=lambda: seen.append(functions()))
        thread.start()
        thread.join()
        pickle.dumps(v1.Compose([np.array, torch.from_numpy]))
        return TRANSFORM(image)

    list(DataLoader(Code(photos[:2], sample), 2, engine="cpu"))
    assert before[8] is PngImagePlugin.PngImageFile
    assert len(seen) == 4 and all(a is b for x in seen for a, b in zip(x, before, strict=True))


def test_the_process_is_left_as_it_was_found(photos):
    def state():
        tools = [sys.monitoring.get_tool(x) for x in range(6)] if hasattr(sys, "monitoring") else []
        watchers = sys.gettrace(), sys.getprofile(), sys._getframe(1).f_trace_opcodes, tools
        return functions(), [*map(type, (np, torch, Image, tf))], watchers

    before = state()
    for _ in DataLoader(Code(photos, load), 4):
        assert state() == before
    with pytest.raises(FileNotFoundError):
        list(DataLoader(Code([photos[0], "absent.jpg"], load), 2))
    assert state() == before


FIRST_USES = """
import sys, torch, fastload
from PIL import Image
from torchvision import transforms as T

class Photos:
    transform = T.Compose([T.Resize((100, 100)), T.ToTensor()])
    def __len__(self): return 2
    def __getitem__(self, index):
        return self.transform(Image.open(sys.argv[1]).convert("RGB"))

list(fastload.DataLoader(Photos(), 2))
torch.set_default_device("meta")
print(torch.tensor([1.0]).device, torch.as_tensor([1.0]).device)
"""


def test_a_table_that_torch_fills_during_a_batch_has_torchs_own_functions(photos):
    assert run("-c", FIRST_USES, Path(photos[0])).stdout.split() == ["meta", "meta"]
