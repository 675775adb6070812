"""The saved report, and what diagnose() asks of CUDA, against a double."""

import re
import time
import warnings
from html.parser import HTMLParser
from types import SimpleNamespace

import pytest
import torch
from torchvision.datasets import ImageFolder

from support.common import train_transform
from support.planted import diagnose, napping, words_of
from support.private.diagnostics import gpu

from fastload import DataLoader

MARKUP = "<img src=x onerror=alert(1)> & <b>$x$"
TAGS = {"html", "meta", "title", "style", "div", "span", "h1", "h2", "p", "ol", "ul", "li", "pre"}


class Document(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


@pytest.mark.filterwarnings("ignore:fastload")
def test_the_report_is_one_file_in_which_names_stay_text(tree, tmp_path):
    (tree / "a" / f"{MARKUP}\x1b[2J\udcff.jpg").write_text("")
    scope = {"time": time}
    exec(compile("def step(batch): time.sleep(0.005)", "<i>train.py", "exec"), scope)
    loader = DataLoader(ImageFolder(tree, train_transform()), 13, on_error="skip")
    report = diagnose(loader, scope["step"], 0.06)

    saved = report.save(tmp_path / "report.html").read_text("utf-8")
    assert report._repr_html_() in saved
    document = Document(saved)
    assert document.tags - TAGS == {"svg", "g", "rect", "path", "text"}
    assert not document.attributes & {"src", "href"}
    for words in (rf"{MARKUP}\x1b[2J\udcff.jpg", "step (<i>train.py:1)", "One turn of the loop"):
        assert words in document.text
        assert words in words_of(report)
    for label in ("Loader alone", "Together", "Step alone", "CPU", "Memory", "Disk"):
        assert re.search(f"<text[^>]*>{label}</text>", saved)

    with pytest.raises(IsADirectoryError, match="Give a file"):
        report.save(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"Make the folder .*nowhere"):
        report.save(tmp_path / "nowhere" / "report.html")


class CudaDouble:
    """Two GPUs, of which the second holds tensors. Kernels run while the host goes on."""

    def __init__(self):
        self.mode, self.generator, self.use, self._busy_until = 0, 0, 95, 0

    def launch(self, seconds):
        self.generator += 1
        self._busy_until = max(self._busy_until, time.perf_counter()) + seconds
        time.sleep(max(self._busy_until - time.perf_counter() - 2 * seconds, 0))  # A full queue.

    def fetch(self):
        if self.mode == "warn":
            warnings.warn("called a synchronizing CUDA operation", stacklevel=2)

    def synchronize(self, index):
        assert index == 1
        time.sleep(max(self._busy_until - time.perf_counter(), 0))

    def utilization(self, index):
        if isinstance(self.use, Exception):
            raise self.use
        return self.use

    def set_sync_debug_mode(self, mode):
        self.mode = mode

    def set_rng_state(self, state, index):
        self.generator = state

    def __getattr__(self, name):
        assert hasattr(torch.cuda, name)
        return {
            "is_initialized": lambda: True,
            "device_count": lambda: 2,
            "memory_allocated": lambda index: 100 * index,
            "mem_get_info": lambda index: (75, 100),
            "get_device_name": lambda index: f"Double {index}",
            "get_sync_debug_mode": lambda: self.mode,
            "get_rng_state": lambda index: self.generator,
        }[name]


@pytest.fixture
def cuda(monkeypatch):
    double = CudaDouble()
    monkeypatch.setattr(gpu, "torch", SimpleNamespace(cuda=double))
    monkeypatch.setattr(gpu.Gpu, "_upload", lambda self, tensors: None)
    return double


BATCHES = [torch.zeros(4)] * 100


def test_the_time_of_queued_kernels_counts_and_the_gpus_generator_is_restored(cuda):
    report = diagnose(BATCHES, lambda batch: cuda.launch(0.01), 0.02)
    text = words_of(report)
    assert float(re.search(r"one held batch: ([\d.]+) ms", text)[1]) >= 9.9
    assert "the GPU is full" in text
    assert "Double 1 was busy 95% of the time" in text
    assert (report.advice, cuda.generator) == ([], 0)


def test_synchronisations_are_counted_by_line(cuda):
    def step(batch):
        time.sleep(0.005)
        for _ in range(5):
            cuda.fetch()

    cuda.use = 20
    text = words_of(diagnose(BATCHES, step, 0.02))
    assert "The step synchronises" in text
    assert "Synchronisations in a step: 5 (5 in fetch (test_diagnose_report.py:" in text
    assert cuda.mode == 0


def test_a_slow_upload_is_named(cuda, monkeypatch):
    monkeypatch.setattr(gpu.Gpu, "_upload", lambda self, tensors: time.sleep(0.02))
    assert diagnose(BATCHES, napping(0.025), 0.02).bottleneck == "transfer"


@pytest.mark.parametrize(
    ("error", "words"),
    [(ModuleNotFoundError(), "pip install nvidia-ml-py"), (OSError("Not Supported"), "Supported")],
)
def test_it_does_without_nvml_and_says_why(cuda, error, words):
    cuda.use = error
    assert words in words_of(diagnose(BATCHES, napping(0.003), 0.01))


def test_data_parallel_is_found_inside_the_step(cuda):
    class Model(torch.nn.Module):
        def forward(self, batch):
            time.sleep(0.02)

    model = torch.nn.DataParallel(Model())
    assert "DistributedDataParallel" in diagnose(BATCHES, model, 0.02).advice[0]
