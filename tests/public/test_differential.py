"""Random operations, alone and in chains, give through fastload what they give through torch.

Each is held to the table of classes, so all but those that round are compared for equality.
FASTLOAD_TEST_SEED chooses other cases.
"""

import os
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

pytest.importorskip("albumentations")
pytest.importorskip("timm")

from support.common import StockLoader
from support.differential import files as kinds_of_file
from support.differential import of_arrays, of_pillow, of_torch  # noqa: F401
from support.differential.files import READERS
from support.differential.table import OPERATIONS, kind_of, sides_of
from support.differential.uses import USES
from support.exactness import rounded_in_each_sample
from support.tracing import Code

from fastload import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore")

SEED = int(os.environ.get("FASTLOAD_TEST_SEED", 0))
# For each kind of input: the kind of file, its reader, and the operations that lead there.
STARTS = {
    "P": [
        ("RGB", "open RGB"),
        ("RGBpng", "open"),
        ("L", "open"),
        ("Lmask", "open"),
        ("Pmask", "open"),
    ],
    "T": [
        ("RGB", "open RGB", "v1 PILToTensor"),
        ("RGB", "open RGB", "v1 ToTensor"),
        ("RGB", "open RGB", "v2 ToImage", "torch scale", "torch slice"),
        ("RGB", "open RGB", "v1 ToTensor", "torch rot90"),
        ("Lmask", "open", "v1 PILToTensor"),
    ],
    "N": [("RGB", "imread 1"), ("RGB", "imread 1", "NumPy scale"), ("Lmask", "imread 0")],
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return kinds_of_file.write_kinds(tmp_path_factory.mktemp("kinds"))


def step(name, seed, x):
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    return OPERATIONS[name].function(random.Random(seed), x)


def run(case):
    path, reader, steps, _ = case
    x = READERS[reader](path)
    for name, seed in steps:
        x = step(name, seed, x)
    return x


def run_with_layout(case):
    """Noise is drawn in the order of memory, so a lazy tensor needs the real one's strides."""
    x = run(case)
    strides = zip(x.stride(), x.shape, strict=True) if torch.is_tensor(x) else ()
    return x, [stride for stride, side in strides if side > 1]


def difference(ours, theirs):
    """In levels, or else what differs."""
    if type(ours) is not type(theirs):
        return f"{ours!r:.200} and not {theirs!r:.200}"
    if isinstance(ours, Image.Image):
        both = [(x.mode, x.size, x.info, x.getpalette(), np.array(x)) for x in (ours, theirs)]
        return difference(*both)
    if isinstance(ours, list | tuple) and len(ours) == len(theirs):
        each = [*map(difference, ours, theirs)]
        return next((x for x in each if isinstance(x, str)), None) or max(each, default=0)
    if not isinstance(ours, torch.Tensor | np.ndarray):
        return 0 if ours == theirs or ours != ours else f"{ours!r:.200} and not {theirs!r:.200}"
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return f"{ours.dtype} {ours.shape} and not {theirs.dtype} {theirs.shape}"
    a, b = (
        np.nan_to_num(np.asarray(x.double() if torch.is_tensor(x) else x, float))
        for x in (ours, theirs)
    )
    levels = np.abs(a - b).max(initial=0)
    is_float = "float" in str(ours.dtype)
    return levels * 255 / max(np.ptp(b), np.abs(b).max(), 1) if levels and is_float else levels


def compare(cases, make):
    """An error is a result like any other.

    Each case ends with its gain: how many times its operations' bounds it may be off by. With 0 it
    must be exact, but for the float rounding of a fill.
    """

    def sample(case):
        try:
            return make(case)
        except Exception as error:
            return f"raised {type(error).__name__}"

    dataset = Code(cases, sample)
    loader = DataLoader(dataset, None, collate_fn=lambda x: x, engine="cpu", threads=1)
    found = []
    stock = StockLoader(dataset, None, collate_fn=lambda x: x)
    for case, (ours, rounded), theirs in zip(
        cases, rounded_in_each_sample(loader), stock, strict=True
    ):
        bound = sum(x.levels * max(case[-1], "fill" in x.name) for x in rounded)
        try:
            apart = difference(ours, theirs)
        except OSError:  # A damaged file that nothing has decoded yet.
            continue
        if isinstance(apart, str) or apart > bound * 1.001:
            found.append(f"{Path(case[0]).name} {case[1:]} {rounded}: {apart}")
    assert "No sample has run" not in str(loader.explain())
    assert not found, "\n".join(found)


def test_every_reader_on_every_kind_of_file(files):
    cases = [(x, reader, [], 0) for paths in files.values() for x in paths for reader in READERS]
    # torchvision leaves part of such an image unwritten if it has under 8 bits.
    cases = [x for x in cases if not ("Pclear" in x[0] and x[1] == "read_image")]
    compare(cases, run)


@pytest.mark.parametrize("kind", STARTS)
def test_each_operation_alone(files, kind):
    rng, cases = random.Random(SEED), []
    for name, operation in OPERATIONS.items():
        for group, reader, *before in STARTS[kind] if kind in operation.kinds else ():
            steps = [(x, rng.randrange(10**6)) for x in (*before, name)]
            cases.append((rng.choice(files[group]), reader, steps, kind in operation.rounds_on))
    assert len(cases) > 200
    compare(cases, run_with_layout)


def chain(rng, files, rounds):
    """With `rounds`, one operation does, and only gentle ones follow it."""
    group, reader, *before = rng.choice(STARTS[rng.choice("PPTNN")])
    path, steps, length = rng.choice(files[group]), [(x, 0) for x in before], rng.randint(2, 6)
    x, has_rounded = run((path, reader, steps, 0)), False
    for _ in range(14):
        kind = kind_of(x)
        fits = [
            name
            for name, operation in OPERATIONS.items()
            if kind in operation.kinds
            and (kind in operation.rounds_on) == (rounds and not has_rounded)
            and (operation.is_gentle or not has_rounded)
        ]
        chosen = rng.choice(fits), rng.randrange(10**6)
        try:
            y = step(*chosen, x.clone() if kind == "T" else x.copy())
            is_image = kind_of(y) != "T" or (y.ndim == 3 and len(y) <= 4)
        except Exception:
            continue
        if is_image and min(sides_of(y)) > 8 and max(sides_of(y)) < 400:
            x, steps, has_rounded = y, [*steps, chosen], rounds
        if len(steps) >= length:
            break
    # A level is a larger share of what a crop leaves of the range.
    return path, reader, steps, 4 * rounds


@pytest.mark.parametrize("rounds", [False, True])
def test_chains_of_operations(files, rounds):
    rng = random.Random(SEED)
    compare([chain(rng, files, rounds) for _ in range(400)], run_with_layout)


def test_every_use_of_an_opened_image_in_every_format(tmp_path):
    paths = kinds_of_file.write_formats(tmp_path)
    assert len(paths) > 40
    cases = [(path, use, 0) for path in paths for use in USES]
    compare(cases, lambda case: USES[case[1]](Image.open(case[0])))
