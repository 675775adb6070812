"""A rule steps aside where the installed library does something else."""

import numpy as np
import pytest
from PIL import Image, ImageOps
from torchvision.transforms import _functional_pil
from torchvision.transforms import functional as tf

from support.arrays import assert_as_stock, write_photos
from support.private.tracing import albumentations, self_check
from support.tracing import Code


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("versions"), 3)


@pytest.fixture
def release(monkeypatch):
    """Gives a function other code, as another release of its library would have."""
    monkeypatch.setattr(self_check, "_verdicts", {})
    monkeypatch.setattr(albumentations, "_holds", {})

    def rewrite(owner, name, source):
        function = vars(owner)[name]
        monkeypatch.setitem(function.__globals__, "earlier", function)
        new = eval(source, function.__globals__)
        new.__name__, new.__qualname__ = function.__name__, function.__qualname__
        monkeypatch.setattr(owner, name, new)

    return rewrite


@pytest.mark.parametrize(
    ("owner", "name", "source", "step"),
    [
        (
            ImageOps,
            "solarize",
            "lambda image, threshold: earlier(image, threshold + 9)",
            lambda x: ImageOps.solarize(x, 70),
        ),
        (
            Image.Image,
            "resize",
            "lambda self, size, resample: earlier(self, size, 5)",
            lambda x: x.resize((40, 50), 3),
        ),
        (
            Image.Image,
            "point",
            "lambda self, lut: earlier(self, lut[::-1])",
            lambda x: x.point([level // 3 for level in range(768)]),
        ),
        (
            _functional_pil,
            "pad",
            "lambda img, padding, **options: earlier(img, padding[::-1], **options)",
            lambda x: tf.pad(x, [5, 6, 7, 8]),
        ),
    ],
)
def test_a_function_that_gives_other_pixels_runs_itself(photos, release, owner, name, source, step):
    dataset = Code(photos, lambda file: tf.to_tensor(step(Image.open(file))))
    assert_as_stock(dataset)
    self_check._verdicts.clear()
    release(owner, name, source)
    assert_as_stock(dataset, is_lazy=None)


@pytest.mark.parametrize(
    ("kind", "source"),
    [
        ("InvertImg", "lambda self, img, **params: img.max() - img"),
        ("InvertImg", "lambda self, img, **params: img[::-1] // 2"),
        (
            "HorizontalFlip",
            "lambda self, img, **params: __import__('cv2').createCLAHE().apply(img[..., 0])",
        ),
    ],
)
def test_an_unknown_release_of_albumentations_gives_its_own_result(
    photos, release, monkeypatch, kind, source
):
    A = pytest.importorskip("albumentations")
    monkeypatch.setattr(A, "__version__", "9.0")
    release(getattr(A, kind), "apply", source)
    compose = A.Compose([A.Resize(100, 100), getattr(A, kind)(p=1)])
    assert_as_stock(Code(photos, lambda x: compose(image=np.array(Image.open(x)))), is_lazy=False)


def test_a_release_of_albumentations_that_looks_at_each_input_finds_it(
    photos, release, monkeypatch
):
    A = pytest.importorskip("albumentations")
    monkeypatch.setattr(A, "__version__", "1.4.20")
    source = "lambda self, params, **data: data['image'].shape and earlier(self, params, **data)"
    release(A.BasicTransform, "apply_with_params", source)
    compose = A.Compose([A.Resize(100, 100), A.Normalize()])
    assert_as_stock(Code(photos, lambda x: compose(image=np.array(Image.open(x)))), is_lazy=None)
