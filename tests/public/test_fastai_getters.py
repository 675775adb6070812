"""A getter that could tell runs for the items that fastai's own loader would run it for."""

import os
import re
import sys
from pathlib import Path

import pytest

from support.fastai_support import both, from_files, only_our_warnings, vision
from support.private.fastai import is_pure

import fastload

pytestmark = only_our_warnings
COUNT, ROOT = 0, Path("photos")


def counting(file):
    global COUNT
    COUNT += 1
    return file


def test_only_a_getter_that_is_seen_to_have_no_effect_is_pure():
    pure = [
        vision.parent_label,
        vision.using_attr(vision.RegexLabeller(r"(\d+)"), "name"),
        lambda file: re.findall(r"\d+", os.path.basename(file))[0],
        lambda row: ROOT / f"{row.picture}.jpg",
        lambda file: [word.lower() for word in file.stem.split("_")],
    ]
    others = [
        counting,
        lambda file: print(file),
        lambda file: file.with_suffix(".seen").touch(),
        lambda file: os.remove(file),
        lambda item: item.download(),
        lambda items: [x.unlink() for x in items],
        vision.using_attr(str, "contents"),
    ]
    assert all(is_pure(x, ["picture"]) for x in pure)
    assert not any(is_pure(x, ["picture"]) for x in others)


def test_a_getter_of_labels_runs_when_its_batch_is_asked_for(mixed):
    seen = []
    calls = []
    for dls in both(from_files(mixed, get_y=lambda file: seen.append(file) or file.parent.name)):
        seen.clear()
        dls.valid.one_batch()
        calls.append(list(seen))
    assert calls[0] == calls[1] == mixed[:2]


def test_a_getter_of_images_is_not_run_for_the_whole_dataset(mixed):
    seen = []
    ours, _ = both(from_files(mixed, get_x=lambda file: seen.append(file) or file))
    seen.clear()
    ours.valid.one_batch()
    assert seen == mixed[:2]


@pytest.mark.parametrize("version", ["2.7.19", "3.0.0"])
def test_install_leaves_another_release_of_fastai_alone(mixed, installed, monkeypatch, version):
    monkeypatch.setattr(sys.modules["fastai"], "__version__", version)
    dls = from_files(mixed)(vision)
    installed()
    assert len(list(dls.valid)) == 3
    assert type(dls.valid) is vision.TfmdDL and not hasattr(dls.valid, "explain")


def test_accelerate_without_the_class_that_is_patched_is_left_alone(monkeypatch):
    accelerate = pytest.importorskip("accelerate.data_loader")
    monkeypatch.delattr(accelerate, "DataLoaderAdapter")
    monkeypatch.setattr(accelerate, "DataLoaderShard", lambda dataset, **_: dataset)
    dataset = [0, 1]
    assert accelerate.prepare_data_loader(fastload.DataLoader(dataset), num_processes=1) is dataset
