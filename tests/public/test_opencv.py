"""Images that are read as arrays, and what NumPy and OpenCV then do to them."""

import copy
import ctypes
import dataclasses
import pickle
import random
import warnings
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import io
from torchvision import transforms as v1
from torchvision.transforms import v2

from support.arrays import assert_as_stock, assert_equal, seeded, write_photos
from support.common import MEAN, STD, StockLoader
from support.tracing import Code

from fastload import DataLoader

cv2 = pytest.importorskip("cv2")
BLUR, FROM_NUMPY = cv2.blur, torch.from_numpy  # As `from cv2 import blur` would bind it.


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"))


def reading(function, *flags):
    return lambda file: function(cv2.imread(file, *flags))


def each_of(functions, *flags):
    """One dataset for all, since its trial takes longer than its samples."""
    return lambda file: {name: f(cv2.imread(file, *flags)) for name, f in functions.items()}


def scaled_in_place(image):
    image = image.astype(np.float32)
    image /= 255
    image -= np.array(MEAN, np.float32)
    return image


def patch(image):
    top, left = random.randrange(40), np.random.randint(40)
    return image[top : top + 48, left : left + 64][:, :: random.choice([1, -1])].copy()


def relabelled(mask):
    for old, new in ((0, 255), (1, 0), (2, 1), (3, 1)):
        mask[mask == old] = new
    return np.where((mask == 0) | (mask == 255), 0.5, mask)


def merged(image):
    blue, green, red = cv2.split(image)
    return cv2.merge([red, green, blue]), green


EXACT = {
    "as it is": lambda x: x,
    "cvtColor": lambda x: cv2.cvtColor(x, cv2.COLOR_BGR2RGB),
    "reversed channels": lambda x: x[:, :, ::-1].copy(),
    "listed channels": lambda x: np.ascontiguousarray(x[..., [2, 0, 0]].transpose(2, 0, 1)),
    "one channel": lambda x: (x[..., 1], x[None, 5:, :-7, 0], x[:, :, -1:]),
    "split and merge": merged,
    "patches": patch,
    "NumPy's flips": lambda x: [y.copy() for y in (np.fliplr(x), np.flipud(x), np.flip(x, (0, 2)))],
    "NumPy's turns": lambda x: [np.rot90(x, k).copy() for k in range(-1, 4)],
    "axes": lambda x: (
        np.moveaxis(x, -1, 0),
        x.T,
        np.expand_dims(x, 0).squeeze(),
        x.swapaxes(0, 1),
    ),
    "scaling": lambda x: ((x / 255.0 - MEAN) / STD, x.astype("float32") / 127.5 - 1, 255 - x),
    "scaling in place": scaled_in_place,
    "wrapping and clipping": lambda x: (x + 100, np.clip(x * 1.3, 0, 255).astype(np.uint8)),
    "labels": lambda x: x[..., 0].astype(np.int64) // 64,
    "thresholds": lambda x: (
        (x[..., 0] > 99).astype(np.uint8),
        x[..., 1] == 7,
        relabelled(x[..., 2] // 64),
    ),
    "from_numpy": lambda x: torch.from_numpy(x).permute(2, 0, 1).float().div(255),
    "tensor": lambda x: (torch.tensor(x.transpose(2, 0, 1), dtype=torch.float), torch.as_tensor(x)),
    "ToTensor": lambda x: v1.Compose([v1.ToTensor(), v1.Normalize(MEAN, STD)])(x),
    "ToImage": lambda x: v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])(x),
    "ToPILImage": lambda x: v1.Compose([v1.ToPILImage(), v1.CenterCrop(50), v1.ToTensor()])(x),
    "there and back": lambda x: np.array(Image.fromarray(x[9:]).crop((3, 4, 90, 80))),
    "OpenCV's flips": lambda x: [cv2.flip(x, code) for code in (-1, 0, 1)],
    "OpenCV's turns": lambda x: [cv2.transpose(x), *(cv2.rotate(x, code) for code in range(3))],
    "bilinear": lambda x: [cv2.resize(x, size) for size in ((31, 17), (72, 56), (200, 112))],
    "flipped, then bilinear": lambda x: cv2.resize(x[::-1, ::-1], (50, 130))[3:40, 7:],
    "by factors": lambda x: cv2.resize(x, None, fx=0.5, fy=0.25),
    "a misplaced filter": lambda x: cv2.resize(x, (40, 30), cv2.INTER_AREA),
    "nearest": lambda x: cv2.resize(x, (57, 201), interpolation=cv2.INTER_NEAREST),
    "borders": lambda x: [cv2.copyMakeBorder(x, 3, 200, 0, 9, kind) for kind in (0, 1, 2, 4)],
    "a coloured border": lambda x: cv2.copyMakeBorder(x, 1, 2, 3, 4, 0, value=(9, 99.6, 300)),
    "LUT": lambda x: cv2.resize(cv2.LUT(x, np.arange(256, dtype=np.uint8)[::-1] // 2), (50, 40)),
}


def test_what_is_put_off_has_stocks_very_bits(photos):
    assert_as_stock(Code(photos, each_of(EXACT)))


def warped(border, **options):
    def warp(image):
        matrix = cv2.getRotationMatrix2D((70, 50), random.uniform(-99, 99), random.uniform(0.7, 3))
        return cv2.warpAffine(image, matrix, (90, 100), borderMode=border, **options)

    return warp


def resized(size, interpolation):
    return lambda image: cv2.resize(image, size, interpolation=interpolation)


ROUNDED = {
    "bicubic": resized((200, 70), cv2.INTER_CUBIC),
    "area": resized((50, 41), cv2.INTER_AREA),
    **{f"warp {border}": warped(border) for border in (0, 1, 2, 4)},
    "inverse warp": warped(0, flags=17, borderValue=(1, 99, 200)),
}


def on_floats(function, dtype=np.float32):
    return lambda image: function(image[..., ::-1].astype(dtype))


@pytest.mark.parametrize("name", ROUNDED)
def test_other_filters_are_within_a_level(photos, name):
    assert_as_stock(Code(photos, reading(ROUNDED[name])), rounds=True)


@pytest.mark.parametrize("name", ["bilinear", *ROUNDED])
def test_floats_do_not_pass_through_bytes(photos, name):
    function = ROUNDED.get(name, resized((50, 41), cv2.INTER_LINEAR))
    loader = assert_as_stock(Code(photos, reading(on_floats(function))), rounds=True)
    assert "on bytes" not in str(loader.explain())
    assert_as_stock(Code(photos, reading(on_floats(function, np.float64))), is_lazy=False)


def test_one_channel_may_be_a_mask_and_so_is_always_exact(tmp_path):
    files = write_photos(tmp_path, 3, "png", "L")
    functions = ROUNDED | {"floats": on_floats(resized((50, 41), cv2.INTER_LINEAR))}
    assert_as_stock(Code(files, each_of(functions, 0)), is_lazy=False)


def painted_through_a_view(image):
    before, part = cv2.flip(image, 1), image[10:30, ::-1]
    part[:, :9] = 7
    return image, before, part.copy()


def painted_under_a_view(image):
    part = image[10:30]
    cv2.rectangle(image, (5, 5), (40, 40), (1, 2, 3), -1)
    return part


def changed_under_a_view(image):
    part = image[10:30]
    image //= 2
    part += 1
    return image, part


def written_by_c(image):
    ctypes.memset(image.ctypes.data, 9, 999)
    memoryview(image)[20, 5, 1] = 3
    np.asarray(image)[30] = 4
    np.add(image, 1, out=image)
    return image, zlib.crc32(image)


def flattened_copy(image):
    part = cv2.flip(image, 0)[5:50, 5:50]
    part.reshape(-1)[:99] = 0
    return part.copy()


REAL = [
    *(painted_through_a_view, painted_under_a_view, changed_under_a_view, written_by_c),
    flattened_copy,
    lambda x: cv2.GaussianBlur(x[5:], (5, 5), 0),
    lambda x: cv2.hconcat([x, x[:, :9].copy()]),
    lambda x: cv2.flip(x, 1, x),
    lambda x: cv2.cvtColor(x, cv2.COLOR_BGR2GRAY),
    lambda x: cv2.resize(x, None, fx=0.33, fy=0.71),
    lambda x: cv2.copyMakeBorder(x, 1, 2, 3, 4, cv2.BORDER_CONSTANT, value=50),
    lambda x: (x / x.max(), x > 99, x[::2, 3], np.stack([x, x]), x[..., :2], x[0, 0, 0]),
    lambda x: torch.rand_like(torch.from_numpy((x / 2).transpose(2, 0, 1))) + x[..., 0].max(),
    lambda x: np.stack([grey == level for grey in [x[..., 0] // 32] for level in range(8)]),
    lambda x: np.where(x == 0, 1, x * x[..., :1]),
    lambda x: (pickle.loads(pickle.dumps(x)), copy.deepcopy(x), repr(x), x.strides),
    lambda x: (torch.ones(3) * x, torch.FloatTensor(x / 255)),
]


@pytest.mark.filterwarnings("ignore:__array_wrap__")
def test_any_other_use_gets_the_real_array(photos):
    assert_as_stock(Code(photos[:3], each_of(dict(enumerate(REAL)))), is_lazy=False)


def swallowing(function):
    def swallow(image):
        try:
            return function(image)
        except:  # noqa: E722
            return image

    return swallow


def shared_with_a_tensor(image):
    tensor = torch.from_numpy(image)
    image[:9] = 0
    return tensor


def changed_by_a_tensor(image):
    torch.from_numpy(image).add_(9)
    return image


def shared_with_an_image(image):
    grey = image[..., 0].copy()
    picture = Image.fromarray(grey)
    grey[:9] = 0
    return np.array(picture)


REFUSING = {
    "a bound function": lambda x: BLUR(x, (5, 5)),
    "a method": lambda x: cv2.createCLAHE().apply(x[..., 0].copy()),
    "from_numpy": lambda x: FROM_NUMPY(x).neg().numpy(),
    "swallowed": swallowing(lambda x: BLUR(x, (5, 5))),
    "swallowed TypeError": swallowing(lambda x: FROM_NUMPY(x).neg().numpy()),
    "shared with a tensor": lambda x: shared_with_a_tensor(x).numpy(),
    "changed by a tensor": changed_by_a_tensor,
    "shared with an image": lambda x: shared_with_an_image(x)[..., None].repeat(3, 2),
    "as a sequence": lambda x: np.array([*x]),
}


@pytest.mark.parametrize("name", ["a method", "swallowed", "type"])
def test_code_that_needs_a_real_array_gets_stocks_result(photos, name):
    function = REFUSING.get(name, lambda x: x if type(x) is np.ndarray else 255 - x)
    assert_as_stock(Code(photos, reading(function)), is_lazy=False)


@pytest.mark.parametrize("name", [x for x in REFUSING if x != "a method"])
def test_so_does_a_rare_branch(photos, name):
    def load(file):
        image, shift = cv2.imread(file or photos[0]), random.randrange(9)
        return REFUSING[name](image) if file is None else image, shift

    dataset = Code([None, *photos * 4, None], load)
    assert_as_stock(dataset, is_lazy=False)


@dataclasses.dataclass
class Boxed:
    image: object


def test_an_array_that_is_kept_or_boxed_is_a_real_one(photos):
    kept = {}

    def load(file):
        image = cv2.imread(file or photos[0])
        if file is None:
            kept["image"], kept["box"] = image, Boxed(image[5:])
        return image

    seeded(DataLoader(Code([None, *photos * 4], load), 3, engine="cpu"))
    assert_equal([kept["image"], kept["box"].image], [x := cv2.imread(photos[0]), x[5:]])
    boxes = Code(photos, reading(Boxed))
    assert_as_stock(boxes, is_lazy=False, collate_fn=lambda samples: [x.image for x in samples])


def test_the_users_own_error_is_raised_as_it_is(photos):
    def load(file):
        image = cv2.imread(file or photos[0])
        return image[:, :, 3 if file is None else 0] if file else cv2.resize(image, (0, 0))

    with pytest.raises(cv2.error, match="resize"):
        seeded(DataLoader(Code([None, *photos * 4], load), 3, engine="cpu"))


FLAGS = [-1, 0, 1, 2, 3, 4, 17, 128, 129, getattr(cv2, "IMREAD_COLOR_RGB", 1)]


def each_way(file):
    contents = np.fromfile(file, np.uint8)
    read = [cv2.imread(file, x) for x in FLAGS] + [cv2.imdecode(contents, x) for x in FLAGS]
    return [cv2.imread(filename=file), *read]


def odd_files(root):
    files = [write_photos(root, 1, "jpg", mode)[0] for mode in ("RGB", "L", "CMYK")]
    files += [write_photos(root, 1, "png", x)[0] for x in ("RGB", "L", "RGBA", "P", "LA", "1")]
    files += [write_photos(root, 1, suffix)[0] for suffix in ("webp", "bmp", "tiff")]
    photo = Image.open(files[0])
    for turn in range(10):
        (exif := Image.Exif())[0x112] = turn
        files += [str(root / f"turn{turn}.jpg"), str(root / f"turn{turn}.png")][: 1 + (turn == 6)]
        for file in files[-1 - (turn == 6) :]:
            photo.save(file, exif=exif, progressive=turn == 3)
    for shape in ((112, 144), (112, 144, 3)):
        files.append(str(root / f"wide{len(shape)}.png"))
        cv2.imwrite(files[-1], np.random.default_rng(0).integers(0, 65536, shape, np.uint16))
    photo.save(root / "clear.png", transparency=(1, 2, 3))
    photo.close()
    return [*files, str(root / "clear.png")]


def test_every_flag_and_kind_of_file_is_read_as_opencv_reads_it(tmp_path):
    assert_as_stock(
        Code(odd_files(tmp_path), each_way), is_lazy=None, batch_size=1, collate_fn=list
    )


def test_public_odd_files_are_read_as_opencv_reads_them(shared_data, photos):
    files = [str(x) for x in sorted((shared_data / "odd").iterdir()) if x.stat().st_size < 300_000]
    dataset = Code(
        files, lambda file: [cv2.imread(photos[0]), *(cv2.imread(file, x) for x in (-1, 0, 1))]
    )
    assert_as_stock(dataset, is_lazy=None, batch_size=1, collate_fn=list)


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_imread_returns_none_at_the_call_for_what_it_cannot_read(tmp_path, suffix):
    files = write_photos(tmp_path, 2, suffix)
    sound = Path(files[0]).read_bytes()
    spoilt = sound[:-900] + bytes(400) + sound[-500:]
    for number, contents in enumerate([b"", b"text" * 99, sound[:99], sound[:-500], spoilt]):
        (tmp_path / f"bad{number}").write_bytes(contents)
    files += [
        *map(str, tmp_path.glob("bad*")),
        str(tmp_path / "missing"),
        str(tmp_path),
        *files * 9,
    ]
    calls = []

    def load(file):
        calls.append(file)
        return "unreadable" if (image := cv2.imread(file)) is None else image

    assert_as_stock(Code(files, load), is_lazy=None, collate_fn=list)
    assert calls == files * 2


def test_numpy_and_pillow_hand_images_to_each_other_lazily(photos, tmp_path):
    def load(file):
        image = Image.open(file).convert("RGB")
        floats = np.array(image.transpose(0), dtype=np.float32)
        return torch.from_numpy(floats).permute(2, 0, 1) / 255, np.asarray(
            image.convert("L")
        ).copy()

    assert_as_stock(Code(photos + write_photos(tmp_path, 3, "png", "RGBA"), load))
    palettes = write_photos(tmp_path, 3, "png", "P")
    assert_as_stock(Code(palettes, lambda x: torch.as_tensor(np.array(Image.open(x))).long()))


def test_scikit_image_and_imageio_read_lazily(photos, tmp_path):
    skimage, imageio = pytest.importorskip("skimage.io"), pytest.importorskip("imageio")
    readers = [skimage.imread, imageio.v3.imread, imageio.v2.imread]
    readers.append(lambda file: imageio.v3.imread(Path(file).read_bytes(), mode="L"))
    dataset = Code(photos + write_photos(tmp_path, 3, "png"), lambda x: [f(x) for f in readers])
    assert_as_stock(dataset)
    assert_as_stock(Code(odd_files(tmp_path), skimage.imread), is_lazy=None, collate_fn=list)


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_torchvisions_decoders_read_lazily(photos, tmp_path):
    def load(file):
        data = io.read_file(file)
        return io.read_image(file), io.decode_jpeg(data, io.ImageReadMode.RGB)[:, 5:] / 255

    def in_each_mode(file):
        modes = io.ImageReadMode.UNCHANGED, io.ImageReadMode.GRAY, io.ImageReadMode.RGB
        return [
            io.decode_image(io.read_file(file), mode, turns) for mode in modes for turns in (0, 1)
        ]

    assert_as_stock(Code(photos, load))
    files = [x for x in odd_files(tmp_path) if x.endswith(("jpg", "png")) and "wide" not in x]
    assert_as_stock(Code(files, in_each_mode), is_lazy=None, collate_fn=list)


@pytest.mark.parametrize("context", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_workers_give_the_same_batches(photos, context):
    dataset = Code(photos, patch_of)
    assert_as_stock(dataset, num_workers=1, multiprocessing_context=context, shuffle=True)


def patch_of(file):
    return patch(cv2.imread(file))


def test_the_libraries_are_left_as_they_were_and_a_patch_of_them_runs(photos, monkeypatch):
    before = dict(vars(cv2)), np.array, torch.tensor, Image.fromarray
    assert_as_stock(Code(photos, patch_of))
    assert (dict(vars(cv2)), np.array, torch.tensor, Image.fromarray) == before
    monkeypatch.setattr(cv2, "flip", lambda image, code: image[:9])
    assert_as_stock(Code(photos, reading(lambda x: cv2.flip(x, 1))))


@pytest.mark.parametrize(("side", "engine"), [(32, "stock"), (128, "stock"), (600, "cpu")])
def test_images_that_are_too_small_to_gain_are_left_to_the_stock_loader(tmp_path, side, engine):
    dataset = Code(write_photos(tmp_path, 3, size=(side, side)) * 6, reading(lambda x: x))
    with warnings.catch_warnings(record=True):
        warnings.simplefilter("always")
        assert_equal(seeded(loader := DataLoader(dataset, 3)), seeded(StockLoader(dataset, 3)))
    assert loader.explain().engine == engine
