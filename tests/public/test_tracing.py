"""The tracer runs the user's code once, honours patches, and leaves the process as it was."""

import copy
import functools
import io
import pickle
import random
import shutil
import sys
import threading
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps
from PIL.JpegImagePlugin import JpegImageFile
from torch.utils import data
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.datasets import ImageFolder
from torchvision.transforms import functional as tf
from torchvision.transforms import v2

from support import own_datasets as own
from support.common import MEAN, STD, StockLoader, assert_same, crop_transform, epoch, labels_of
from support.tracing import Code, assert_served, both, without_pillows_decoder

from fastload import DataLoader


@pytest.fixture
def files(folder):
    return sorted(folder.rglob("*.jpg"))


@pytest.fixture
def sideways(files, tmp_path):
    """A folder with a photo in each of EXIF's orientations."""
    (tmp_path / "sideways" / "a").mkdir(parents=True)
    for orientation, file in enumerate(files[:8], 1):
        exif = Image.Exif()
        exif[274] = orientation
        with Image.open(file) as image:
            image.save(tmp_path / f"sideways/a/{orientation}.jpg", exif=exif)
    return tmp_path / "sideways"


STEPS = {
    "crop": lambda x: x.crop((3.4, -5, 70, 300)),
    **{turn.name: lambda x, turn=turn: x.transpose(turn) for turn in Image.Transpose},
    "nearest": lambda x: x.resize((33, 41), Image.NEAREST),
    "grey": lambda x: x.convert("L").convert("RGB"),
    "expand": lambda x: ImageOps.expand(x, (1, 2, 3, 4), (9, 8, 7)),
    "invert": lambda x: ImageOps.invert(x),
    "solarize": lambda x: ImageOps.solarize(x, 99),
    "posterize": lambda x: ImageOps.posterize(x, 3),
    "equalize": lambda x: ImageOps.equalize(x),
    **{
        kind.name: lambda x, kind=kind: x.resize((50, 90), kind)
        for kind in (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS)
    },
    "rotate": lambda x: x.rotate(21, Image.BILINEAR, expand=True, fillcolor=(1, 2, 3)),
    "shear": lambda x: tf.affine(x, 10, [2, 3], 1.1, [4.0, 0.0]),
    "blur": lambda x: x.filter(ImageFilter.GaussianBlur(1.3)),
    "autocontrast": lambda x: ImageOps.autocontrast(x),
    "hue": lambda x: v2.functional.adjust_hue(tf.adjust_hue(x, 0.2), -0.1),
    "Brightness": lambda x: ImageEnhance.Brightness(x).enhance(1.4),
    "Contrast": lambda x: ImageEnhance.Contrast(x).enhance(1.4),
    "Color": lambda x: ImageEnhance.Color(x).enhance(1.4),
    "Sharpness": lambda x: ImageEnhance.Sharpness(x).enhance(1.4),
}


@pytest.mark.parametrize("name", STEPS)
def test_pillows_steps_are_deferred(files, name):
    step = STEPS[name]
    dataset = Code(files[:8], lambda file: tf.to_tensor(step(own.load(file))))
    loader = DataLoader(dataset, 8, collate_fn=list, engine="cpu")
    with without_pillows_decoder():
        ours = epoch(loader)
    assert "needed at once" not in str(loader.explain())
    assert_same(ours, epoch(StockLoader(dataset, 8, collate_fn=list)))


def drawn_on(image):
    other = image.copy()
    ImageDraw.Draw(image).line((0, 0, 50, 50), "white")
    return np.asarray(image).tobytes(), other.tobytes()


def written_through(image):
    image.load()[1, 1] = image.getpixel((30, 30))
    return image.tobytes()


def shrunk(image):
    image.thumbnail((20, 20))
    return image.size, image.tobytes()


def closed(image):
    image.close()
    with pytest.raises(ValueError, match="closed image"):
        image.tobytes()
    return image.size


def saved(image):
    image.save(stream := io.BytesIO(), image.format)
    return stream.getvalue()


USES = [
    lambda image: (np.asarray(image).tobytes(), type(image).__name__),
    lambda image: (image.format, image.info, image.mode, image.size, str(image.filename)),
    lambda image: (isinstance(image, JpegImageFile), isinstance(image.copy(), JpegImageFile)),
    lambda image: (getattr(image, "n_frames", 1), hasattr(image.convert("RGB"), "filename")),
    lambda image: (dict(image.getexif()), image.convert("RGB").info),
    lambda image: pickle.loads(pickle.dumps(image)).tobytes(),
    lambda image: copy.deepcopy(image.convert("L")).tobytes(),
    lambda image: image.convert("RGBA").tobytes(),
    lambda image: image.convert("RGB") == image.convert("RGB").copy(),
    lambda image: (image.draft("RGB", (20, 20)), image.size),
    lambda image: [image.crop((x, x, 30, 30)).tobytes() for x in range(3)],
    *(drawn_on, written_through, shrunk, closed, saved),
]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "palette"])
def test_a_lazy_image_behaves_as_pillows(files, tmp_path, kind):
    file = tmp_path / "image"
    with Image.open(files[0]) as image:
        image = image.quantize(16) if kind == "palette" else image
        image.save(file, "JPEG" if kind == "JPEG" else "PNG")
    transform = crop_transform()

    def use_all(other):
        results = []
        for use in USES:
            with Image.open(file) as image:
                results.append(use(image))
        return results, transform(own.load(other))

    (ours,), (theirs,) = both(Code(files[:1], use_all), collate_fn=list)
    for one, other in zip(ours[0][0], theirs[0][0], strict=True):
        assert one == other


def aliased(x):
    view = x.as_subclass(torch.Tensor)
    other = x.clone()
    x *= 2
    return view, other


def written(x):
    x[0, :2] = 7
    x += 1
    return x


def checked(x):
    assert x.shape == (3, 48, 48) and x.dtype == torch.float32 and isinstance(x, torch.Tensor)
    return x


LAZY_USES = [
    checked,
    aliased,
    lambda x: x.float(),
    lambda x: (1 - x / 3).half(),
    lambda x: -x.double(),
]
REAL_USES = [
    *(written, torch.flatten, torch.as_tensor, torch.autograd.Variable, copy.deepcopy),
    lambda x: torch.from_numpy(np.array(x.numpy())),
    lambda x: torch.stack([x, x]) * x.max(),
    lambda x: tv_tensors.Image(x).clamp(0, 1),
    lambda x: x.to(torch.uint8),
    lambda x: x * torch.arange(48),
]


@pytest.mark.parametrize("use", LAZY_USES + REAL_USES)
def test_a_lazy_tensor_behaves_as_torchs(files, use):
    transform = crop_transform()
    dataset = Code(files[:8], lambda file: use(transform(own.load(file))))
    assert_same(*both(dataset))
    if use in LAZY_USES:
        assert_served(dataset)


def test_explain_names_the_line_that_needs_pixels(files):
    transform = crop_transform()

    def brightest(file):
        return transform(own.load(file)).max()

    loader = DataLoader(Code(files, brightest), 8)
    list(loader)
    line = brightest.__code__.co_firstlineno + 1
    assert f"brightest at test_tracing.py:{line} (24 so far)" in str(loader.explain())


class Halving(v1.RandomResizedCrop):
    def forward(self, image):
        return super().forward(image.crop((0, 0, image.width // 2, image.height)))


def random_steps(module, first):
    steps = [first, module.RandomHorizontalFlip(), module.ColorJitter(0.2, 0.2, 0.2)]
    ends = {v1: [v1.ToTensor()], v2: [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]}
    return module.Compose(steps + ends[module])


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "transform",
    [
        random_steps(v1, Halving(32)),
        random_steps(v1, v1.RandomResizedCrop(32, interpolation=v1.InterpolationMode.LANCZOS)),
        v1.Compose([v1.Lambda(ImageOps.mirror), random_steps(v1, v1.RandomResizedCrop(32))]),
        v2.Compose([v2.Lambda(ImageOps.mirror), random_steps(v2, v2.RandomResizedCrop(32))]),
    ],
)
def test_step_by_step_a_seed_gives_stocks_own_batches(folder, transform, workers):
    assert_same(*both(ImageFolder(folder, transform), shuffle=True, num_workers=workers))


def test_the_views_of_one_image_and_bytes_from_an_archive(files, tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for number, file in enumerate(files):
            archive.write(file, str(number))
    views = [v1.Compose([v1.RandomCrop(side), v1.ToTensor()]) for side in (40, 20, 20)]
    with zipfile.ZipFile(tmp_path / "all.zip") as archive:

        def views_of(name):
            with archive.open(name) as member:
                image = Image.open(member).convert("RGB")
            return {"views": [view(image) for view in views], "size": image.size}

        dataset = Code(archive.namelist(), views_of)
        loader, expected = DataLoader(dataset, 8), epoch(StockLoader(dataset, 8))
        with without_pillows_decoder():
            assert_same(epoch(loader), expected)


CALLS = []


class Counting(own.Plain):
    count = 0

    @functools.cached_property
    def labels(self):
        return np.random.permutation(24)

    def __getitem__(self, index):
        self.count += 1
        CALLS.append(index)
        image = own.load(self.files[index])
        result = self.transform(image)
        if index == 7:
            result = self.transform(image) + result
        return result, self.labels[index]


def test_the_users_code_runs_once_for_each_sample_and_only_when_it_is_asked_for(files):
    dataset = Counting(files, crop_transform())
    loader = DataLoader(dataset, 8)
    CALLS.clear()
    assert loader.explain().engine == "cpu"
    batches = iter(loader)
    first = [next(batches)]
    assert (dataset.count, CALLS) == (8, [*range(8)])
    assert labels_of([*first, *batches]) == labels_of(loader)
    assert (dataset.count, CALLS) == (48, [*range(24)] * 2)


def test_a_rare_sample_that_rewinds_the_generator_keeps_its_pair_aligned(files):
    transform = v1.Compose([v1.RandomCrop(16), v1.ToTensor()])

    def pair(file):
        if file != files[7]:
            return [transform(own.load(file))]
        state = torch.get_rng_state()
        first = transform(own.load(file))
        torch.set_rng_state(state)
        return [first, transform(own.load(file))]

    (samples,) = DataLoader(Code(files, pair), 24, collate_fn=list)
    assert torch.equal(*samples[7])


def test_a_transform_that_is_changed_for_each_sample_is_followed(files):
    transform = crop_transform()

    def resized(file):
        transform.transforms[0].size = (8 + files.index(file),) * 2
        return transform(own.load(file))

    assert_same(*both(Code(files, resized), collate_fn=list))


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("workers", [0, 1])
def test_a_file_that_may_not_decode_fails_where_it_would_under_torch(files, tmp_path, workers):
    copies = [shutil.copy(file, tmp_path / f"{i}.bmp") for i, file in enumerate(files[:8])]
    own.load(files[0]).save(copies[2])
    copies[2].write_bytes(copies[2].read_bytes()[:900])  # Only decoding shows that.
    transform = v1.Compose([v1.Lambda(lambda x: x), crop_transform()])

    def recovering(file):
        drawn = random.random()
        try:
            image = own.load(file)
        except OSError:
            image = Image.new("RGB", (50, 50))
        return transform(image), drawn

    def run(kind):
        random.seed(0)
        return epoch(kind(Code(copies, recovering), 8, num_workers=workers))

    assert_same(run(DataLoader), run(StockLoader))


def test_an_open_file_is_read_once_and_in_order(files, tmp_path):
    (tmp_path / "labels").write_bytes(bytes(range(24)))
    transform = crop_transform()
    with open(tmp_path / "labels", "rb", buffering=0) as labels:
        dataset = Code(files, lambda file: (transform(own.load(file)), labels.read(1)[0]))
        assert labels_of(DataLoader(dataset, 24, engine="cpu")) == [[*range(24)]]


def test_indices_need_not_be_numbers(files):
    class Sized(own.Plain):
        def __getitem__(self, key):
            index, side = key
            return crop_transform(side)(own.load(self.files[index]))

    batches = [[(0, 9), (1, 9)], [(2, 20)]]
    assert_same(*both(Sized(files, None), batch_size=1, batch_sampler=batches))


def upright(open_file):
    return lambda *arguments: ImageOps.exif_transpose(open_file(*arguments))


PATCHES = {
    "the opener": (Image, "open", upright),
    "a method of images": (
        Image.Image,
        "crop",
        lambda crop: lambda x, box: crop(x.rotate(180), box),
    ),
    "a function": (tf, "center_crop", lambda _: lambda x, size: x.crop((0, 0, *size))),
    "a step": (v1.CenterCrop, "forward", lambda _: lambda self, x: x.crop((1, 1, 9, 9))),
    "the conversion": (tf, "to_tensor", lambda old: functools.wraps(old)(lambda x: 1 - old(x))),
    "Compose": (v1.Compose, "__call__", lambda call: lambda self, x: call(self, x).flip(1)),
}


@pytest.mark.filterwarnings("ignore:fastload. Using torch's own loader. PIL.Image.Image.crop is")
@pytest.mark.filterwarnings("ignore:fastload. Using torch.*too small to gain")
@pytest.mark.parametrize("name", PATCHES)
def test_a_patch_is_honoured(sideways, monkeypatch, name):
    owner, attribute, patched = PATCHES[name]
    dataset = ImageFolder(sideways, crop_transform())
    loaders = [
        DataLoader(x, 8)
        for x in (dataset, own.Plain(sorted(sideways.rglob("*.jpg")), dataset.transform))
    ]
    before = [epoch(loader)[0][0] for loader in loaders]
    monkeypatch.setattr(owner, attribute, patched(getattr(owner, attribute)))
    expected = epoch(StockLoader(dataset, 8))[0][0]
    assert not torch.equal(before[0], expected)
    assert_same([epoch(loader)[0][0] for loader in loaders], [expected] * 2)


@pytest.mark.parametrize("place", [0, 1])
def test_an_unknown_step_gets_the_images_exif(sideways, place):
    steps = [v1.CenterCrop(40), v1.ToTensor(), v1.Normalize(MEAN, STD)]
    steps.insert(place, v1.Lambda(ImageOps.exif_transpose))
    assert_same(*both(ImageFolder(sideways, v1.Compose(steps))))


def test_no_hook_outlasts_its_batch(files):
    def everything():
        owners = Image, ImageOps, ImageEnhance.Color, tf, v1.Compose, v2.Compose, random, np.random
        return [dict(Image.OPEN), torch.get_rng_state, *(dict(vars(x)) for x in owners)]

    Image.init()
    before = everything()
    for _ in DataLoader(own.Plain(files, crop_transform()), 8):
        assert everything() == before


def test_another_threads_generators_are_left_alone(files):
    ready, done, drawn = threading.Semaphore(0), threading.Semaphore(0), []
    transform = crop_transform()

    def handing_over(file):
        if threading.current_thread().name == "loading":
            ready.release()
            done.acquire(timeout=30)
        return transform(own.load(file))

    loader = DataLoader(Code(files, handing_over), 8)
    np.random.seed(0)
    thread = threading.Thread(target=list, args=[loader], name="loading")
    thread.start()
    for _ in files:
        assert ready.acquire(timeout=30)
        drawn.append(np.random.rand())
        done.release()
    thread.join()
    assert drawn == np.random.RandomState(0).rand(24).tolist()


def test_a_rare_branch_is_taken_as_often_as_it_is_meant_to_be(files):
    transform = crop_transform(8)

    def sample(file):
        image, is_rare = own.load(file), random.random() < 0.1
        return transform(image.point(lambda level: 0) if is_rare else image), is_rare

    ((images, rare),) = DataLoader(Code(files * 25, sample), 600, engine="cpu")
    assert 30 < rare.sum() < 90
    assert torch.equal(images.std((2, 3)).sum(1) < 1e-4, rare)


def test_a_batch_of_a_long_concatenation_runs_no_more_code_than_of_a_short_one(files):
    def calls(count):
        members = [own.Plain(files, crop_transform())] * count
        batches, events = iter(DataLoader(data.ConcatDataset(members), 8)), []
        next(batches)
        sys.setprofile(lambda *_: events.append(None))
        try:
            next(batches)
        finally:
            sys.setprofile(None)
        return len(events)

    assert calls(2000) < 1.2 * calls(1)
