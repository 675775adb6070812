"""Images that a dataset has as bytes, in a store or an archive, or holds as pixels."""

import io
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from support.arrays import assert_as_stock, assert_equal, seeded, write_photos
from support.common import MEAN, STD, StockLoader, crop_transform
from support.tracing import Code, without_pillows_decoder

from fastload import DataLoader


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    (exif := Image.Exif())[0x112] = 6
    turned = write_photos(tmp_path_factory.mktemp("turned"), 1, exif=exif)
    return (
        write_photos(root, 3)
        + write_photos(root, 1, mode="L")
        + write_photos(root, 1, "png")
        + turned
    )


def in_a_zip(photos, root):
    with zipfile.ZipFile(root / "photos.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for number, file in enumerate(photos):
            archive.write(file, str(number))
    archive = zipfile.ZipFile(root / "photos.zip")
    return archive, lambda number: archive.open(str(number))


def in_a_tar(photos, root):
    with tarfile.open(root / "photos.tar", "w") as archive:
        for number, file in enumerate(photos):
            archive.add(file, str(number))
    archive = tarfile.open(root / "photos.tar")  # noqa: SIM115
    return archive, lambda number: archive.extractfile(str(number))


def in_lmdb(photos, root):
    store = pytest.importorskip("lmdb").open(str(root / "store"), lock=False)
    with store.begin(write=True) as writer:
        for number, file in enumerate(photos):
            writer.put(b"%d" % number, Path(file).read_bytes())

    def read(number):
        with store.begin(buffers=True) as reader:
            return io.BytesIO(reader.get(b"%d" % number))

    return store, read


def in_hdf5(photos, root):
    h5py = pytest.importorskip("h5py")
    with h5py.File(root / "photos.h5", "w") as store:
        for number, file in enumerate(photos):
            store[str(number)] = np.fromfile(file, np.uint8)
    store = h5py.File(root / "photos.h5")
    return store, lambda number: io.BytesIO(store[str(number)][:])


def in_one_buffer(photos, root):
    buffer = io.BytesIO()

    def read(number):
        buffer.seek(0)
        buffer.truncate(buffer.write(Path(photos[number]).read_bytes()))
        buffer.seek(0)
        return buffer

    return buffer, read


@pytest.mark.parametrize("store", [in_a_zip, in_a_tar, in_lmdb, in_hdf5, in_one_buffer])
def test_bytes_from_a_store_are_decoded_natively(photos, tmp_path, store):
    opened, read = store(photos, tmp_path)
    with opened:
        transform = crop_transform()
        dataset = Code(range(6), lambda x: transform(Image.open(read(x)).convert("RGB")))
        loader = assert_as_stock(dataset)
        with without_pillows_decoder():
            seeded(loader)


def test_opencv_decodes_a_buffer_that_is_then_used_again(photos):
    cv2, buffer = pytest.importorskip("cv2"), bytearray(1 << 20)

    def load(file):
        with open(file, "rb") as stream:
            contents = np.frombuffer(buffer, np.uint8, stream.readinto(buffer))
        return cv2.imdecode(contents, cv2.IMREAD_COLOR)[:99, :99]

    assert_as_stock(Code(photos, load))


@pytest.fixture(scope="module")
def rows(photos):
    datasets = pytest.importorskip("datasets")
    files = [{"bytes": Path(x).read_bytes(), "path": None} for x in photos[1:]]
    columns = {"image": [{"bytes": None, "path": photos[0]}, *files], "label": range(6)}
    return datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image(mode="RGB"))


def preparing(prepare):
    return lambda batch: {"pixel_values": prepare(batch["image"]), "label": batch["label"]}


@pytest.mark.parametrize("workers", [0, 1])
def test_a_hugging_face_dataset_is_turned_upright_and_served(rows, workers):
    transform = crop_transform()
    dataset = rows.with_transform(
        lambda batch: batch | {"pixels": [*map(transform, batch["image"])]}
    )

    def collate(samples):
        return torch.stack([x["pixels"] for x in samples]), [x["image"].size for x in samples]

    loader = assert_as_stock(dataset, num_workers=workers, shuffle=True, collate_fn=collate)
    with without_pillows_decoder():
        seeded(loader)


@pytest.mark.parametrize("workers", [0, 1])
def test_its_images_may_stay_in_the_sample_or_go_to_opencv(rows, workers):
    cv2 = pytest.importorskip("cv2")

    def prepare(batch):
        return batch | {"small": [cv2.resize(np.array(x), (30, 20)) for x in batch["image"]]}

    def collate(samples):
        return [(x["small"], np.array(x["image"]), x["image"].size) for x in samples]

    assert_as_stock(
        rows.with_transform(prepare), is_lazy=None, collate_fn=collate, num_workers=workers
    )
    options = {"collate_fn": list, "num_workers": workers, "engine": "cpu"}
    (samples,) = DataLoader(rows.with_transform(prepare), 6, **options)
    assert [type(x["image"]) for x in samples] == [type(x["image"]) for x in rows]
    assert all(type(x["image"]).__module__.startswith("PIL") for x in samples)


@pytest.mark.parametrize(("name", "backend"), [("ViT", ""), ("CLIP", ""), ("ConvNext", "Pil")])
def test_the_image_processors_of_transformers_are_served(rows, name, backend):
    kind = getattr(pytest.importorskip("transformers"), f"{name}ImageProcessor{backend}", None)
    if kind is None:
        pytest.skip("this version of transformers has no such class")
    size = {"height": 40, "width": 40} if name == "ViT" else {"shortest_edge": 40}
    processor = kind(size=size, **({"crop_size": 32} if name == "CLIP" else {}))
    dataset = rows.with_transform(
        preparing(lambda x: processor(x, return_tensors="pt")["pixel_values"])
    )
    assert_as_stock(dataset, 1 / 255 / min(processor.image_std), is_lazy=None, rounds=True)
    seeded(of_jpegs := DataLoader(dataset.select([0, 1, 2, 3, 5]), 3, engine="cpu"))
    with without_pillows_decoder():
        seeded(of_jpegs)


def test_a_row_that_does_not_decode_raises_or_is_skipped(photos):
    datasets, transform = pytest.importorskip("datasets"), crop_transform()
    sound = Path(photos[0]).read_bytes()
    files = [{"bytes": x, "path": None} for x in (sound[:999], *[sound] * 8)]
    table = datasets.Dataset.from_dict({"image": files, "label": range(9)})
    dataset = table.cast_column("image", datasets.Image()).with_transform(
        preparing(lambda images: [transform(x) for x in images])
    )
    with pytest.raises(OSError, match="truncated"):
        seeded(DataLoader(dataset, 3))
    with pytest.warns(UserWarning, match="Skipped"):
        batches = seeded(DataLoader(dataset, 3, on_error="skip"))
    assert torch.cat([x["label"] for x in batches]).tolist() == [*range(1, 9)]


FINISH = [v1.CenterCrop(50), v1.RandomHorizontalFlip(1), v1.ToTensor(), v1.Normalize([0.5], [0.2])]
ON_BYTES = [
    v2.Pad(3),
    v2.CenterCrop(50),
    v2.ToDtype(torch.float32, scale=True),
    v2.Normalize(MEAN, STD),
]
HELD = {
    "PIL images": (Image.fromarray, v1.Compose(FINISH)),
    "arrays": (np.copy, v1.Compose([v1.ToPILImage(), *FINISH])),
    "grey arrays": (lambda x: x[..., 0], v2.Compose([v2.ToPILImage(), *FINISH])),
    "arrays to tensors": (
        np.copy,
        v1.Compose([v1.ToTensor(), v1.Pad(3), v1.CenterCrop(50), FINISH[-1]]),
    ),
    "arrays to v2": (lambda x: x[::-1].copy(), v2.Compose([v2.ToImage(), *ON_BYTES])),
    "tensors to PIL": (
        lambda x: torch.tensor(x).permute(2, 0, 1),
        v1.Compose([v1.ToPILImage(), *FINISH]),
    ),
    "tensors": (lambda x: torch.tensor(x).permute(2, 0, 1).contiguous(), v2.Compose(ON_BYTES)),
    "tv_tensors": (lambda x: tv_tensors.Image(x.transpose(2, 0, 1)), v2.Compose(ON_BYTES)),
}


@pytest.mark.parametrize("name", HELD)
def test_a_transform_is_deferred_on_pixels_that_the_dataset_holds(photos, name):
    hold, transform = HELD[name]
    held = [hold(np.array(Image.open(x))) for x in photos[:3]]
    loader = assert_as_stock(Code(held, transform), collate_fn=list)
    assert "decoded images" in str(loader.explain())


def test_a_buffer_that_the_dataset_fills_again_gives_each_sample_its_own_pixels(photos):
    buffer, transform = np.empty((112, 144, 3), np.uint8), HELD["arrays"][1]
    arrays = [np.array(Image.open(x)) for x in photos[:3]]

    def load(array):
        buffer[:] = array
        return transform(buffer)

    assert_as_stock(Code(arrays, load))


@pytest.mark.parametrize(
    ("held", "step"),
    [
        (torch.linspace(0, 1, 60).repeat(3, 60, 1), v2.Resize(33)),
        (torch.eye(60, dtype=torch.uint8)[None], v2.Resize(33)),
        (torch.eye(60, dtype=torch.uint8).repeat(3, 1, 1), v2.RandomHorizontalFlip()),
    ],
)
def test_floats_masks_and_the_flips_of_small_tensors_are_left_to_torch(held, step):
    dataset = Code([held] * 16, v2.Compose([step, v2.ToDtype(torch.float32)]))
    with pytest.warns(UserWarning, match="runs as it is"):
        assert_equal(seeded(DataLoader(dataset)), seeded(StockLoader(dataset)))
