"""The soak benchmark, for a few epochs."""

import os

import pytest

import soak

pytestmark = pytest.mark.skipif(not os.path.isdir("/proc"), reason="it reads private memory")


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # Pillow leaves a truncated file open.
def test_a_short_soak_is_flat_and_exact(folder, capsys):
    status = soak.main(
        [str(folder), "--images", "40", "--epochs", "8", "--paths", "files", "cache", "own"]
    )
    output = capsys.readouterr().out
    assert status == 0, output
    assert "1 are broken" in output
    assert output.count("| 8 | flat |") == 3


def test_it_finds_a_leak_and_a_lost_sample(folder, cache, tmp_path):
    class Faulty:
        def __iter__(self):
            leaked.append(os.dup(0))
            return iter(batches[1:])

    root, _ = soak.photos.prepare(folder, tmp_path, 40)
    loaders, good = soak.loaders(root, cache)
    with pytest.warns(UserWarning, match="fastload"):
        batches, leaked = list(loaders["files"]), []
    faults = "; ".join(soak.faults(*soak.soak(Faulty(), good, 4)))
    for descriptor in leaked:
        os.close(descriptor)
    assert "descriptors grew" in faults
    assert "4 epochs lost or repeated samples" in faults
