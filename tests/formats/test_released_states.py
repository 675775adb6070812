"""Saved states of every version resume, on every route."""

import json
import warnings
from pathlib import Path

import pytest
import torch

from support import released_routes as released

FOLDER = Path(__file__).parent / "released_states"
ROUTES = sorted(released.ROUTES)
# These add up to so many random numbers to each label.
DRAWS_IN_LABELS = {"own": 3, "own-workers": 3, "own-collate": 1, "own-unknown-step": 1}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return released.write_images(tmp_path_factory.mktemp("released") / "images")


def saved(folder, route):
    return json.loads((FOLDER / folder / f"{route}.json").read_text())


@pytest.mark.parametrize("route", ROUTES)
def test_version_1_goes_on_with_the_same_samples_and_one_warning(root, tmp_path, route):
    loader, old = released.loader_for(route, root, tmp_path), saved("009f777", route)
    loader.load_state_dict(old["state"])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ours = released.summary(loader)
    assert ["drawn anew" in str(x.message) for x in caught] == [True] * (route != "tensors")
    apart = [abs(x[0] - y[0]) for x, y in zip(old["batches"], ours, strict=True)]
    assert max(apart) <= (2 if route == "folder-functions" else DRAWS_IN_LABELS.get(route, 0))


@pytest.mark.parametrize("path", sorted(FOLDER.glob("version-2/*.json")), ids=lambda x: x.stem)
def test_version_2_goes_on_with_the_same_batches(root, tmp_path, path):
    loader, old = released.loader_for(path.stem, root, tmp_path), saved("version-2", path.stem)
    loader.load_state_dict(old["state"])
    torch.testing.assert_close(released.summary(loader), old["batches"], atol=2e-4, rtol=0)
