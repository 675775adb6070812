"""A state that the release saved goes on with the release's own batches, on every route."""

import json
from pathlib import Path

import pytest
import torch

from support import released_routes as released

FOLDER = Path(__file__).parent / "released_states" / "009f777"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return released.write_images(tmp_path_factory.mktemp("released") / "images")


def saved(route):
    return json.loads((FOLDER / f"{route}.json").read_text())


# Their own code now draws the choices that the engine used to.
TRACED = [x for x in released.ROUTES if x.startswith(("own", "unknown"))]


@pytest.mark.parametrize("route", sorted(released.ROUTES.keys() - TRACED))
def test_the_rest_of_the_epoch_has_the_same_random_choices(root, tmp_path, route):
    loader = released.loader_for(route, root, tmp_path)
    loader.load_state_dict(saved(route)["state"])
    ours = released.summary(loader)
    torch.testing.assert_close(ours, saved(route)["batches"], atol=0.006, rtol=0)


@pytest.mark.parametrize("route", TRACED)
def test_a_traced_dataset_goes_on_with_the_same_samples(root, tmp_path, monkeypatch, route):
    monkeypatch.setattr(released, "Drawing", released.Own)  # Its labels are then its indices.
    loader = released.loader_for(route, root, tmp_path)
    loader.load_state_dict(saved(route)["state"])
    with pytest.warns(UserWarning, match="drawn anew"):
        ours = released.summary(loader)
    added = [old[0] - new[0] for old, new in zip(saved(route)["batches"], ours, strict=True)]
    if route in ("own", "own-workers"):
        assert all(0 <= x < 3 for x in added)
    elif loader.collate_fn is released.mixing:  # It adds a fraction, which is drawn anew.
        assert [int(x[0]) for x in ours] == [int(x[0]) for x in saved(route)["batches"]]
    else:
        assert not any(added)


@pytest.mark.filterwarnings("ignore", "error:fastload")
def test_a_seed_gives_fastai_the_same_random_choices(root):
    pytest.importorskip("fastai")
    ours = released.summary(released.fastai_pass(root))
    torch.testing.assert_close(ours, saved("fastai")["batches"], atol=0.006, rtol=0)
