"""The Triton kernels: their values in the interpreter, and their code for real GPUs."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from support.common import (
    epoch,
    images_of,
    levels_apart,
    needs_dali,
    needs_interpreter,
    needs_nvjpeg,
    train_transform,
)
from support.kernel_cases import CASES, DISTINCT, OPERATIONS
from support.private.capture import array_records
from support.private.engines import CpuEngine, FieldSpec, OutputSpec, Request
from support.private.gpu import CpuDecoder, GpuRenderer, Host, PassKind
from support.private.model import CompiledTransform, Library, Sources, draws
from support.private.model import operations as ops
from support.private.runtime import ThreadPools

from fastload import DataLoader

pytestmark = [needs_interpreter, pytest.mark.usefixtures("no_trial")]


def apart(dataset, engine, **options):
    ours, expected = (epoch(DataLoader(dataset, 3, engine=x, **options)) for x in (engine, "cpu"))
    assert [images.stride() for images, _ in ours] == [images.stride() for images, _ in expected]
    return levels_apart(images_of(ours), images_of(expected), dataset.transform)


def few(folder, name):
    dataset = ImageFolder(folder, CASES[name])
    del dataset.samples[3 if re.search("Random|Aug|timm|train|padding", name) else 1 :]
    return dataset


def assert_as_cpu(dataset, **options):
    """Equal, if no operation of the rounded class is in it."""
    levels = apart(dataset, "hybrid", **options)
    if "Exactness: exact" in str(DataLoader(dataset).explain()):
        assert levels.max() == 0
    assert levels.mean() <= 0.1
    # Several colour changes multiply the level by which one of them is off.
    assert levels.max() <= 2.001 or "ColorJitter" in str(dataset.transform)


@pytest.mark.parametrize("name", DISTINCT)
def test_the_hybrid_engine_gives_the_cpu_engines_pixels(folder, name):
    assert_as_cpu(few(folder, name))


@needs_nvjpeg
@pytest.mark.parametrize("name", ["v1 train on PIL", *OPERATIONS[::6]])
def test_the_nvjpeg_engine_hands_its_pixels_to_the_kernels(folder, name):
    assert apart(few(folder, name), "nvjpeg").mean() <= 0.1


@needs_dali
@pytest.mark.parametrize("name", OPERATIONS[::3])
def test_the_dali_engine_hands_what_it_lacks_to_the_kernels(folder, name):
    assert apart(few(folder, name), "dali").mean() <= 0.1


@pytest.mark.parametrize(
    ("dtype", "channels_last"), [(torch.float16, True), (torch.bfloat16, False), (None, True)]
)
def test_dtype_and_layout(folder, dtype, channels_last):
    dataset = few(folder, "v1 train on PIL")
    assert_as_cpu(dataset, dtype=dtype, channels_last=channels_last)


def test_an_erased_box_is_exactly_zero(folder):
    dataset = few(folder, "erasing to zero")
    ours, expected = (images_of(epoch(DataLoader(dataset, engine=x))) for x in ("hybrid", "cpu"))
    assert (expected == 0).any()
    assert torch.equal(ours == 0, expected == 0)


def test_parts_with_their_own_transforms_share_a_batch(folder):
    plain = ImageFolder(folder, v1.Compose([v1.CenterCrop(32), v1.RandomInvert(1), v1.ToTensor()]))
    both = data.Subset(ImageFolder(folder, train_transform()) + plain, [0, 30, 1])
    ours, expected = (epoch(DataLoader(both, 3, engine=x)) for x in ("hybrid", "cpu"))
    torch.testing.assert_close(ours, expected, rtol=0, atol=0)


_SIZES = st.tuples(st.integers(1, 20), st.integers(1, 20))
_BORDERS = st.builds(ops.Border, st.sampled_from(ops.BorderMode), st.just((9.0, 99.0, 199.0)))
_NEAREST = ops.Resampler(ops.Filter.NEAREST_PILLOW)
_SMOOTH = st.sampled_from([ops.Filter.BILINEAR, ops.Filter.BICUBIC])
_RESAMPLERS = st.one_of(
    st.builds(
        ops.Resampler,
        _SMOOTH | st.just(ops.Filter.LANCZOS),
        down_first=st.sampled_from(ops.DownFirst),
        on_pillow=st.just(True),
    ),
    st.builds(ops.Resampler, _SMOOTH, st.booleans()),
    st.builds(ops.Resampler, _SMOOTH, st.just(False), st.just(ops.Arithmetic.OPENCV)),
    st.builds(ops.Resampler, _SMOOTH, st.booleans(), st.just(ops.Arithmetic.ROUNDED_FLOATS)),
)
_MATRICES = st.sampled_from(
    [
        (0.9, 0.3, -1.2, -0.4, 1.1, 2.0),
        (0.7, 0.0, 1.5, 0.0, -1.3, 15.0),
        (1.0, 9000.0, -4500.0, 0.5, 1.0, 0.0),  # Too far out for fixed point.
        (1.1, 0.2, -2.0, 0.1, 0.9, 1.0, 0.01, -0.02),
    ]
)
_SAMPLINGS = st.builds(
    ops.Sampling,
    _SMOOTH | st.just(ops.Filter.NEAREST_PILLOW),
    st.just(ops.Backend.PILLOW),
    st.just((7.0, 8.0, 9.0)),
)
_MOVES = st.one_of(
    st.builds(ops.Resize, _SIZES, _RESAMPLERS),
    st.builds(ops.Warp, _MATRICES, _SIZES, _SAMPLINGS),
    st.builds(ops.Blur, st.none(), st.floats(0.2, 3)),
    st.builds(
        ops.Adjust, st.just(ops.Adjustment.HUE), st.just(ops.Backend.PILLOW), st.floats(-0.5, 0.5)
    ),
    st.builds(ops.Flip, st.booleans(), st.none()),
    st.just(ops.Transpose()),
    st.builds(ops.Pad, st.tuples(*[st.integers(0, 25)] * 4), _BORDERS),
    st.builds(ops.Frame, _SIZES, _BORDERS, st.just(True)),
    st.builds(ops.Resize, _SIZES, st.just(_NEAREST)),
    st.just(ops.Adjust(ops.Adjustment.SHARPNESS, ops.Backend.PILLOW, 2.0)),
    st.just(ops.Adjust(ops.Adjustment.LIFT_SHADOWS, ops.Backend.PILLOW, 50.0)),
    st.just(ops.Erase((0.1, 0.5), (-0.7, 0.7), ops.Paint((1.0, 2.0, 3.0)), Library.TIMM)),
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(_MOVES, max_size=6), _SIZES, st.booleans())
def test_any_order_of_steps_gives_the_cpu_engines_bytes(operations, size, channels_last):
    pixels = np.random.default_rng(0).integers(0, 256, (1, *size, 3), np.uint8)
    records, memory = array_records(pixels, "HWC")
    rows = np.zeros(1, np.int64)
    compiled, form = (
        CompiledTransform(tuple(operations), None),
        OutputSpec(torch.uint8, True, channels_last),
    )
    work = Request(Sources([None], rows.astype(np.int32), records, (memory,)), rows)
    work, pools = draws.with_examples(work, [compiled.program], np.array([size])), ThreadPools(1)
    expected = (
        CpuEngine(False)
        .submit(work, [FieldSpec((compiled,), form, None)], pools)
        .result()[0]
        .images
    )
    renderer = GpuRenderer(FieldSpec((compiled,), form, compiled.size_for(size)), Host())
    images = renderer.render(
        work, CpuDecoder(Host()).start(work, renderer.programs, pools)()
    ).images
    pools.close()
    assert torch.equal(images, expected)


@pytest.mark.slow
def test_every_kernel_compiles_for_sm_80_and_sm_90_without_spills(tmp_path):
    environment = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    variants = ["80,u8,u8,u8,3", "90,fp32,fp32,fp32,3"]
    command = [
        sys.executable,
        Path(__file__).parents[1] / "support" / "compile_kernels.py",
        *variants,
    ]
    result = subprocess.run(command, env=environment, text=True, capture_output=True)
    assert result.returncode == 0, result.stderr
    usage = json.loads(result.stdout)
    assert len(usage) == len(PassKind) * len(variants)
    assert all(x["STACK"] == x["LOCAL"] == 0 < x["REG"] <= 96 for x in usage.values()), usage
