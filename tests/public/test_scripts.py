"""The demo, the example and the benchmarks run, on a few images. No speed is asserted."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys

import pytest

from support import masks
from support.arrays import write_photos
from support.common import StockLoader, assert_same, crop_transform, epoch, needs_libjpeg
from support.launching import CHECKOUT, run

import fastload
from benchmarks.harness.workloads import WORKLOADS
from fastload import CachedDataset, DataLoader


def output_of(*arguments, **options):
    result = run(*arguments, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_demo_says_that_it_generates_photos_and_prints_both_speeds_and_equal_curves():
    output = output_of("benchmarks.cpu.demo", "--images", 8, "--epochs", 1)
    assert "generated photo-like JPEGs" in output
    assert re.search(r"torch: [\d,]+ images/s +fastload: [\d,]+ images/s", output)
    assert "Engine: cpu" in output
    assert "the final weights are equal, bit for bit" in output


def test_a_wrong_folder_gets_one_line():
    result = run("benchmarks.cpu.compare", "nowhere")
    assert result.returncode == 1
    assert result.stderr.startswith("nowhere is not a folder.")
    assert result.stderr.count("\n") == 1


def test_the_example_trains(folder, tmp_path):
    for split in ("train", "val"):
        (tmp_path / split).symlink_to(folder)
    assert "epoch 1: accuracy" in output_of(
        "examples/train.py", tmp_path, "--epochs", 1, "--size", 32
    )


def test_the_cache_example_runs(folder, cache):
    assert "24 images, 24 classes) (24, 3, 224, 224)" in output_of(
        "examples/build_cache.py", folder, cache
    )


@pytest.mark.slow
def test_the_imagenet_example_trains_under_torchrun_and_resumes(folder, tmp_path):
    launch = "-m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=2"
    options = ["--model", "squeezenet1_1", "--size", 32, "--batch-size", 4, "--save-every", 4]
    options += ["--epochs", 2, "--checkpoints", tmp_path / "saved", "--cache", tmp_path / "cache"]
    command = [*launch.split(), "examples/imagenet.py", folder, *options]
    assert "epoch 2, step 6: 12 images in 3 batches" in output_of(*command)
    assert output_of(*command).startswith("epoch 2, step 6: 8 images in 2 batches")


def test_the_dcgan_example_trains(folder, tmp_path):
    output = output_of("examples/dcgan.py", folder, "--epochs", 2, "--width", 4, cwd=tmp_path)
    assert "From a cache: 24" in output
    assert (tmp_path / "samples.png").stat().st_size > 0


def test_the_csv_example_trains_on_the_fast_path(folder, tmp_path):
    rows = [f"{file},{number % 2}" for number, file in enumerate(folder.rglob("*.jpg"))]
    (tmp_path / "table.csv").write_text("\n".join(["file,label", *rows]))
    output = output_of(
        "examples/csv_dataset.py", tmp_path / "table.csv", "--size", 32, "--epochs", 1
    )
    assert "Engine: cpu" in output
    assert "epoch 1: loss" in output


@pytest.mark.parametrize("script", ["segmentation", "self_supervised"])
def test_the_examples_with_masks_and_views_train_on_the_fast_path(folder, tmp_path, script):
    year = masks.voc(tmp_path, sorted(folder.rglob("*.jpg"))[:8]) / "VOCdevkit/VOC2012"
    data = (
        [year / "JPEGImages", year / "SegmentationClass"] if script == "segmentation" else [folder]
    )
    output = output_of(f"examples/{script}.py", *data, "--size", 32, "--epochs", 1)
    assert "Engine: cpu" in output and "needed at once" not in output
    assert "epoch 1: loss" in output and "nan" not in output


@pytest.mark.parametrize(
    ("script", "needs"), [("with_albumentations", "albumentations"), ("hugging_face", "datasets")]
)
def test_the_examples_of_other_libraries_train_on_the_fast_path(tree, tmp_path, script, needs):
    if not importlib.util.find_spec(needs):
        pytest.skip(f"{needs} is not installed")
    offline = {"NO_ALBUMENTATIONS_UPDATE": "1", "HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)}
    output = output_of(f"examples/{script}.py", tree, "--size", 32, "--epochs", 1, **offline)
    assert "Engine: cpu" in output and "needed at once" not in output
    assert "epoch 1: loss" in output


@pytest.mark.slow
def test_the_corpus_compares_and_times_a_case(tmp_path):
    if not all(map(importlib.util.find_spec, ["albumentations", "fastai", "timm"])):
        pytest.skip("the corpus's libraries are not installed")
    write_photos(tmp_path, 32)
    output = output_of(
        "benchmarks.corpus", tmp_path, "--only", "breeds_by_location", "--seconds", 0
    )
    assert " cpu " in output and "of 1: identical 1; wrong 0; at 2x" in output


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("cpu.building --images 8 --rounds 1", "fastload builds"),
        ("cpu.cold --images 8 --rounds 1", "| raw, 64, 64 images |"),
        ("cpu.several --images 2 --rounds 1 --only Segmentation", "| Segmentation |"),
        ("harness.fastai_loaders --images 3", "ms, fastload"),
    ],
)
@pytest.mark.slow
def test_the_other_benchmarks_run(folder, arguments, expected):
    script, *options = arguments.split()
    if "fastai" in script:
        pytest.importorskip("fastai")
    assert expected in output_of(f"benchmarks.{script}", folder, *options)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name", ["originals", "png", "cache", "small", "csv", "timm", "trivial", "fastai"]
)
def test_the_contenders_of_each_workload_deliver_the_same_kind_of_batch(folder, tmp_path, name):
    if name in ("timm", "fastai"):
        pytest.importorskip(name)
    root, _ = WORKLOADS[name].prepare(folder, tmp_path, 64)
    kinds = set()
    for contender in WORKLOADS[name].contenders("cpu").values():
        if not contender.missing and not contender.environment:
            (images,) = contender.make(str(root), "cpu", **contender.settings[0])()
            kinds.add((images.shape, images.dtype))
    assert len(kinds) == 1


@pytest.mark.parametrize("name", ["originals", "png", "tiny-jpg"])
def test_the_benchmarks_files_are_all_distinct(folder, tmp_path, name):
    root, _ = WORKLOADS[name].prepare(folder, tmp_path, 64)
    assert len({file.read_bytes() for file in root.glob("*/*")}) == 64


def test_a_benchmarks_first_epoch_finds_no_file_in_the_index(tmp_path):
    root, _ = WORKLOADS["originals"].prepare(None, tmp_path, 4)
    contender = WORKLOADS["originals"].contenders("cpu")["fastload, first epoch"]
    run_epoch = contender.make(str(root), "cpu", **contender.settings[0])
    for _ in range(2):
        before = fastload._core.jpeg_index_usage()[0]
        contender.before_epoch(str(root))
        list(run_epoch())
        assert fastload._core.jpeg_index_usage()[0] == before + 4


def test_the_footprint_benchmark_runs(folder):
    output = output_of("benchmarks.health.footprint", folder, "--images", 8, "--epochs", 1)
    assert "Private memory" in output
    assert "The stock path runs at" in output


@pytest.mark.skipif(sys.platform != "linux", reason="about Linux's dynamic loader")
@needs_libjpeg
def test_another_library_named_like_libjpeg_is_not_taken_for_it(tmp_path):
    (tmp_path / "old.c").write_text("int jpeg_std_error;")
    for version in (8, 62):
        name = f"libjpeg.so.{version}"
        command = ["cc", "-shared", "old.c", f"-Wl,-soname,{name}", "-o", name]
        subprocess.run(command, cwd=tmp_path, check=True)
    script = (
        "import ctypes, sys; [ctypes.CDLL(name) for name in sys.argv[1:]]; import fastload._core"
    )
    assert output_of("-c", script, *tmp_path.glob("libjpeg*")) == ""


WITHOUT_LIBJPEG = """
import sys, torch, fastload, PIL.ImageFile
from torchvision import datasets, transforms as T
dataset = datasets.ImageFolder(sys.argv[1], T.Compose([T.CenterCrop(40), T.ToTensor()]))
loader = fastload.DataLoader(dataset, 24)
(theirs,) = torch.utils.data.DataLoader(dataset, 24)
left, load = [], PIL.ImageFile.ImageFile.load
PIL.ImageFile.ImageFile.load = lambda image: left.append(image) or load(image)
(ours,), PIL.ImageFile.ImageFile.load = loader, load
jpegs = [x for x in left if x.format == "JPEG" and x.mode != "CMYK"]
assert not jpegs, jpegs
print(torch.equal(ours[0], theirs[0]), loader.explain())
fastload.build_cache(sys.argv[1], "cache", 90)
cached = fastload.CachedDataset("cache", dataset.transform)
(ours,), (theirs,) = fastload.DataLoader(cached, 24), torch.utils.data.DataLoader(cached, 24)
print("cached:", torch.equal(ours[0], theirs[0]))
"""


@pytest.mark.slow
def test_a_build_without_libraries_decodes_jpegs_itself(folder, tmp_path):
    shutil.copytree(
        CHECKOUT / "fastload", tmp_path / "fastload", ignore=shutil.ignore_patterns("*.so")
    )
    tools = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    options = "-GNinja", "-DFASTLOAD_LIBJPEG=OFF", f"-DPython_EXECUTABLE={sys.executable}"
    for arguments in (
        ["-S", CHECKOUT, "-B", "build", *options],
        ["--build", "build"],
        ["--install", "build", "--component", "core", "--prefix", "."],
    ):
        subprocess.run(["cmake", *arguments], cwd=tmp_path, env=tools, check=True)
    result = run("-c", WITHOUT_LIBJPEG, folder, cwd=tmp_path)
    assert result.stdout.startswith("True Engine: cpu"), result.stderr
    findings = run("-m", "fastload", "doctor", cwd=tmp_path).stdout
    assert "Pillow decodes irregular JPEGs" in " ".join(findings.split())
    assert "cached: True" in result.stdout
    pillows = CachedDataset(tmp_path / "cache", crop_transform())
    assert_same(epoch(DataLoader(pillows, 24)), epoch(StockLoader(pillows, 24)))
