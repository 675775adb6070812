"""IterableDatasets give the batches that they give under torch's loader, and are read only once."""

import io
import multiprocessing
import os
import random
import tarfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from torch.utils.data import IterableDataset, get_worker_info
from torchvision import transforms as v1

from support.arrays import assert_as_stock, assert_equal, seeded, write_photos
from support.common import MEAN, STD, StockLoader
from support.private.tracing import iterable
from support.tracing import counting_pillows_decoding, without_pillows_decoder

from fastload import DataLoader

TRANSFORM = v1.Compose(
    [v1.RandomCrop(40), v1.RandomHorizontalFlip(), v1.ToTensor(), v1.Normalize(MEAN, STD)]
)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), 14)


def shuffled(samples, size):
    buffer = []
    for sample in samples:
        buffer.append(sample)
        if len(buffer) > size:
            yield buffer.pop(random.randrange(len(buffer)))
    yield from buffer


class Stream(IterableDataset):
    """With a buffer of images, and another of finished samples."""

    def __init__(self, files, buffer=5):
        self.files, self.buffer = files, buffer

    def images(self):
        worker = get_worker_info()
        assert worker is None or worker.dataset is self
        for file in self.files[worker.id :: worker.num_workers] if worker else self.files:
            try:
                yield Image.open(io.BytesIO(Path(file).read_bytes())).convert("RGB"), file
            except OSError:
                continue

    def __iter__(self):
        images = shuffled(self.images(), self.buffer)
        return shuffled(({"image": TRANSFORM(x), "name": y} for x, y in images), self.buffer)


def keep_the_first_eight(worker):
    del get_worker_info().dataset.files[8:]


OPTIONS = {
    "plain": {},
    "drop_last": {"drop_last": True, "batch_size": 4},
    "no batches": {"batch_size": None},
    "collate_fn": {"collate_fn": list},
    "workers": {"num_workers": 2, "worker_init_fn": keep_the_first_eight},
    "spawned": {"num_workers": 1, "multiprocessing_context": "spawn"},
}


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=pytest.mark.slow) if x == "spawned" else x for x in OPTIONS]
)
def test_images_wait_in_shuffle_buffers_without_being_decoded(photos, name):
    loader = assert_as_stock(Stream(photos), **OPTIONS[name])
    if name != "spawned":
        with without_pillows_decoder():
            seeded(loader)


def test_persistent_workers_go_on_as_torchs_do(photos):
    options = {"num_workers": 2, "persistent_workers": True}
    ours, theirs = (kind(Stream(photos), 3, **options) for kind in (DataLoader, StockLoader))
    for _ in range(2):
        assert_equal(seeded(ours), seeded(theirs))


def test_a_bad_file_fails_where_the_stream_expects_it_to(photos, tmp_path):
    sound = [Path(x).read_bytes() for x in (photos[0], *write_photos(tmp_path, 1, "png"))]
    files = write_photos(tmp_path, 1, "webp") + write_photos(
        tmp_path, 1, mode="L", progressive=True
    )
    for number, x in enumerate([*sound, Path(files[0]).read_bytes()]):
        tables = x.replace(b"\xff\xc4\x00\x1f\x00\x00", b"\xff\xc4\x00\x1f\x00\x09")
        for kind, contents in enumerate([x[:-300], x[:-900] + bytes(400) + x[-500:], tables, b"x"]):
            files.append(str(tmp_path / f"bad{number}{kind}"))
            Path(files[-1]).write_bytes(contents)
    assert_as_stock(Stream(photos + files), is_lazy=None)


def test_an_error_of_its_own_is_raised_and_the_iterator_goes_on(photos):
    class Failing(IterableDataset):
        def __iter__(self):
            return (map if photos else None)(
                lambda x: TRANSFORM(Image.open(x)), ["missing", *photos[:2]]
            )

    iterator = iter(DataLoader(Failing(), 2))
    with pytest.raises(FileNotFoundError):
        next(iterator)
    assert [len(batch) for batch in iterator] == [2]


def test_a_stream_is_never_read_ahead_of_time_or_twice(photos, tmp_path):
    taken = multiprocessing.Value("i", 0)

    class Consuming(IterableDataset):
        def images(self):
            for number, file in enumerate(photos):
                taken.value += 1
                (copy := tmp_path / str(number)).hardlink_to(file)
                yield Image.open(copy).convert("RGB")
                copy.unlink()

        def __iter__(self):
            return map(TRANSFORM, shuffled(self.images(), 4))

    loader = DataLoader(Consuming(), 3)
    assert loader.explain().engine == "cpu" and taken.value == 0
    iterator = iter(loader)
    assert len(next(iterator)) == 3 and taken.value == 3 + 4
    assert sum(map(len, iterator)) == len(photos) - 3 and taken.value == len(photos)


def test_large_files_behind_small_samples_do_not_pile_up(photos, monkeypatch):
    monkeypatch.setattr(iterable, "_MOST_WAITING_BYTES", 2 << 20)
    padded = (
        Path(photos[0])
        .read_bytes()
        .replace(b"\xff\xdb", (b"\xff\xfe\xff\xff" + bytes(65533)) * 4 + b"\xff\xdb", 1)
    )

    class Padded(IterableDataset):
        def __iter__(self):
            images = (Image.open(io.BytesIO(bytearray(padded))) for _ in range(120))
            return shuffled(map(TRANSFORM, images), 100)

    loader = DataLoader(Padded(), 4, engine="cpu")
    next(iter(DataLoader(Stream(photos), 4)))  # What it imports is not counted.
    tracemalloc.start()
    try:
        batches = seeded(loader)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100 * len(padded) / 3
    assert_equal(batches, seeded(StockLoader(Padded(), 4)))


def test_tracing_switches_itself_off_where_it_cannot_pay(tmp_path):
    files = write_photos(tmp_path, 1, size=(40, 40)) * 80
    with counting_pillows_decoding() as decoder, pytest.warns(UserWarning, match="too small"):
        seeded(DataLoader(Stream(files), 2))
    assert 0 < decoder.call_count < 80
    assert_as_stock(Stream(files), is_lazy=None, batch_size=2)


def test_a_stream_that_tests_types_gets_real_values(photos):
    def finish(image):
        return TRANSFORM(image) * (type(image) is Image.Image)

    class Testing(Stream):
        def __iter__(self):
            return (finish(image) for image, _ in self.images())

    assert_as_stock(Testing(photos), is_lazy=None)


def test_a_saved_state_goes_on_with_the_same_samples(photos):
    loader, resumed = (DataLoader(Stream(photos, 0), 3) for _ in range(2))
    next(iterator := iter(loader))
    resumed.load_state_dict(loader.state_dict())
    with pytest.warns(UserWarning, match="drawn anew"):
        assert [x["name"] for x in resumed] == [x["name"] for x in iterator]


def test_opencv_and_albumentations_work_in_a_stream(photos):
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    A, cv2 = pytest.importorskip("albumentations"), pytest.importorskip("cv2")
    blur = cv2.blur

    class Arrays(IterableDataset):
        def __iter__(self):
            compose = A.Compose([A.RandomCrop(99, 99), A.Normalize(), A.ToTensorV2()], seed=0)
            return shuffled((compose(image=blur(cv2.imread(x), (3, 3))) for x in photos), 4)

    assert_as_stock(Arrays(), is_lazy=False)


@pytest.fixture(scope="module")
def shards(photos, tmp_path_factory):
    root = tmp_path_factory.mktemp("shards")
    for shard in range(4):
        with tarfile.open(root / f"{shard}.tar", "w") as archive:
            for number in range(shard, len(photos), 4):
                (root / "caption").write_text(f"photo number {number}")
                archive.add(photos[number], f"{number}.jpg")
                archive.add(root / "caption", f"{number}.txt")
    return sorted(map(str, root.glob("*.tar")))


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
@pytest.mark.parametrize(
    ("workers", "is_batched", "rank"), [(0, False, 0), (2, False, 1), (0, True, 1)]
)
def test_webdataset_is_split_over_ranks_and_workers(shards, monkeypatch, workers, is_batched, rank):
    wds = pytest.importorskip("webdataset")
    monkeypatch.setenv("RANK", str(rank))
    monkeypatch.setenv("WORLD_SIZE", "2")

    def make():
        stream = wds.WebDataset(shards, shardshuffle=False, nodesplitter=wds.split_by_node)
        stream = stream.decode("pil").shuffle(4, initial=4, rng=random.Random(0))
        stream = stream.to_tuple("jpg", "txt").map_tuple(TRANSFORM, str.upper)
        return stream.batched(3) if is_batched else stream

    loader = assert_as_stock(make, num_workers=workers, batch_size=None if is_batched else 3)
    with without_pillows_decoder():
        numbers = [int(text.split()[-1]) for _, texts in seeded(loader) for text in texts]
    assert sorted(numbers) == [*range(rank, 14, 2)]


@pytest.mark.parametrize("shuffles", [False, True])
def test_a_hugging_face_stream_is_served(photos, shuffles):
    datasets = pytest.importorskip("datasets")
    rows = datasets.Dataset.from_dict({"image": photos, "label": np.arange(14)})
    stream = rows.cast_column("image", datasets.Image()).to_iterable_dataset(2)
    stream = stream.shuffle(0, buffer_size=4) if shuffles else stream
    stream = stream.map(lambda row: {"pixels": TRANSFORM(row["image"])}, remove_columns="image")
    # To shuffle, it may read its shards on other threads, which must not meet a proxy.
    assert_as_stock(stream, is_lazy=None if shuffles else True)
