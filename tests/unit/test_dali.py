"""The dali engine's graph, run on DALI's CPU operators and serialised in its GPU form."""

import pytest
import torch
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from support.common import (
    assert_same,
    copy_of,
    crop_transform,
    dataset_of,
    epoch,
    images_of,
    labels_of,
    levels_apart,
    needs_dali,
    train_transform,
)
from support.pipelines import PIPELINES
from support.private.capture import compile_transform
from support.private.engines import FieldSpec, OutputSpec
from support.private.gpu import Graph, Runner, before_conversion, dali, jpeg

from fastload import DataLoader

pytestmark = [needs_dali, pytest.mark.usefixtures("no_triton")]

SERVED = [name for name in PIPELINES if "aliased bicubic" not in name]


@pytest.fixture
def dataset(folder):
    return ImageFolder(folder, train_transform(64))


@pytest.fixture
def through_dali(monkeypatch):
    """The number of images in each run of the pipeline."""
    counts, run = [], Runner.run

    def counted(self, files, *plans):
        counts.append(len(files))
        return run(self, files, *plans)

    monkeypatch.setattr(Runner, "run", counted)
    return counts


def assert_matches_cpu_engine(dataset, batch_size=7, most=1.0, **options):
    ours = epoch(DataLoader(dataset, batch_size, engine="dali", **options))
    expected = epoch(DataLoader(dataset, batch_size, engine="cpu", **options))
    assert labels_of(ours) == labels_of(expected)
    assert [images.stride() for images, _ in ours] == [images.stride() for images, _ in expected]
    apart = levels_apart(images_of(ours), images_of(expected), dataset.transform)
    assert apart.mean(dim=(1, 2, 3)).max() <= most


@pytest.mark.parametrize("name", SERVED)
def test_each_pipeline_matches_the_cpu_engine(folder, name, through_dali):
    assert_matches_cpu_engine(ImageFolder(folder, PIPELINES[name]))
    assert sum(through_dali[1:]) >= (6 if "nearest" in name else 24)


@pytest.mark.parametrize("name", SERVED)
def test_the_gpu_form_of_each_graph_serialises(name):
    compiled = compile_transform(PIPELINES[name]).compiled
    pipeline = Graph(
        before_conversion(FieldSpec((compiled,), OutputSpec(compiled.dtype, True), None))[0]
    ).pipeline(gpu=True, device_id=None, batch_size=4, threads=1)
    serialised = pipeline.serialize()
    for words in (b"mixed", b"gpu", b"jpeg_fancy_upsampling", b"CropMirrorNormalize"):
        assert words in serialised
    assert b"ImageSlice" not in serialised, "nvImageCodec would decode a window on the CPU"


def test_real_photos_match_the_cpu_engine(shared_data, tmp_path):
    files = sorted((shared_data / "photos").iterdir())
    assert_matches_cpu_engine(dataset_of(files, train_transform(224), tmp_path), 64, most=0.5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("channels_last", [False, True])
def test_dtype_and_layout_match_the_cpu_engine(dataset, dtype, channels_last):
    assert_matches_cpu_engine(dataset, dtype=dtype, channels_last=channels_last)


def test_batches_may_grow_and_shrink(dataset):
    assert_matches_cpu_engine(dataset, 1, batch_sampler=[[0], range(24), [3, 3], range(9)])


def test_the_largest_images_go_to_the_cpu_when_a_batch_has_too_many_pixels(
    dataset, through_dali, monkeypatch
):
    monkeypatch.setattr(jpeg, "MOST_PIXELS", 1)
    ours, expected = (epoch(DataLoader(dataset, 4, engine=x)) for x in ("dali", "cpu"))
    torch.testing.assert_close(ours, expected, rtol=0, atol=0)
    assert not through_dali


def test_a_collate_fn_gets_samples_on_the_cpu(dataset):
    assert_matches_cpu_engine(dataset, collate_fn=lambda x: torch.utils.data.default_collate(x))


def test_two_iterators_can_share_the_pipeline(folder):
    loader = DataLoader(ImageFolder(folder, crop_transform()), 3, engine="dali")
    expected = list(loader)
    for batches in zip(*zip(loader, loader, strict=True), strict=True):
        assert_same(list(batches), expected)


@pytest.mark.parametrize("index", [0, 1], ids=["in the self-check", "later"])
def test_a_file_that_dali_rejects_keeps_its_place(folder, tmp_path, monkeypatch, index):
    dataset = copy_of(folder, tmp_path, crop_transform())
    with open(dataset.samples[index][0], "rb") as file:
        rejected, run = file.read(), Runner.run

    def spoiled(self, files, *plans):
        return run(self, [x[:50] if x.tobytes() == rejected else x for x in files], *plans)

    monkeypatch.setattr(Runner, "run", spoiled)
    with pytest.warns(UserWarning, match="DALI failed on the batch"):
        assert_matches_cpu_engine(dataset, most=0.001)


def mirror_the_output(monkeypatch):
    as_images = Graph.as_images
    monkeypatch.setattr(Graph, "as_images", lambda *arguments: as_images(*arguments).flip(3))


def spoil_one_image(monkeypatch):
    def spoiled(*arguments, as_images=Graph.as_images):
        images = as_images(*arguments)
        images[-1] += 9
        return images

    monkeypatch.setattr(Graph, "as_images", spoiled)


def demand_a_gpu(monkeypatch):
    def pipeline(self, *, gpu, make=Graph.pipeline, **options):
        return make(self, gpu=True, **options)

    monkeypatch.setattr(Graph, "pipeline", pipeline)


FAULTS = [(mirror_the_output, "self-check"), (spoil_one_image, "self-check"), (demand_a_gpu, "GPU")]


@pytest.mark.parametrize(("fault", "cause"), FAULTS)
def test_dali_asked_for_by_name_raises_when_it_is_faulty(dataset, monkeypatch, fault, cause):
    fault(monkeypatch)
    with pytest.raises(RuntimeError, match=f"(?s)engine='dali' cannot serve.*{cause}"):
        iter(DataLoader(dataset, 4, engine="dali"))


def test_the_self_check_waits_for_the_first_jpeg(folder, tmp_path, monkeypatch):
    dataset = copy_of(folder, tmp_path, crop_transform())
    for path, _ in dataset.samples[:-1]:
        dataset.loader(path).save(path, "PNG")
    mirror_the_output(monkeypatch)
    iterator = iter(DataLoader(dataset, 12, engine="dali"))
    next(iterator)
    with pytest.raises(RuntimeError, match="self-check"):
        next(iterator)


@pytest.mark.parametrize(
    ("transform", "cause"),
    [
        (v1.Compose([v1.Resize(20), v1.ToTensor()]), "depends on the file"),
        (PIPELINES["v2 aliased bicubic on uint8"], "bicubic"),
    ],
)
def test_what_dali_cannot_do_raises(folder, transform, cause):
    dataset = ImageFolder(folder, transform)
    with pytest.raises(RuntimeError, match=cause):
        iter(DataLoader(dataset, engine="dali"))


def test_an_old_dali_is_declined_with_its_version(dataset, monkeypatch):
    monkeypatch.setattr("nvidia.dali.__version__", "1.50.0")
    with pytest.raises(RuntimeError, match=r"DALI 1\.50\.0 is too old.*pip install --upgrade"):
        iter(DataLoader(dataset, engine="dali"))


def test_a_missing_dali_is_named_with_its_package(dataset, monkeypatch):
    monkeypatch.setattr(dali, "is_installed", lambda: False)
    with pytest.raises(RuntimeError, match="pip install nvidia-dali-cuda1"):
        iter(DataLoader(dataset, engine="dali"))
