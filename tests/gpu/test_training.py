"""The main job: real photos through every engine into a training loop."""

import pytest
import torch
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from support import cuda_stub
from support.common import crop_transform, dataset_of, first, train_transform
from support.on_gpu import DECODERS, HYBRID, needs_triton

from fastload import DataLoader, diagnose

PHOTOS = 6 if cuda_stub.is_active() else 140


def network(classes):
    torch.manual_seed(0)
    nn = torch.nn
    layers = nn.Conv2d(3, 8, 5, 4), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(2)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32, classes))


def losses(loader, device):
    """As a script for torch's loader has it."""
    model, found = network(PHOTOS).to(device), []
    optimiser = torch.optim.SGD(model.parameters(), 0.02, momentum=0.9)
    for _ in range(2):
        for images, labels in loader:
            images, labels = images.to(device, non_blocking=True), labels.to(device)
            loss = torch.nn.functional.cross_entropy(model(images), labels)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            found.append(loss.detach())
    return torch.stack(found).cpu()


@pytest.mark.parametrize(
    "engine", ["auto", "cpu", HYBRID, *DECODERS, pytest.param("resident", marks=needs_triton)]
)
def test_training_follows_that_on_the_cpu(shared_data, tmp_path, request, engine):
    files = sorted((shared_data / "photos").iterdir())[:PHOTOS]
    transform, options = train_transform(48), {"engine": engine}
    if engine == "resident":
        transform = v1.Compose([v1.Resize(64), transform])
        options = {"resident": True, "cache": request.getfixturevalue("cache")}
    dataset = dataset_of(files, transform, tmp_path / "photos")
    loader = DataLoader(dataset, PHOTOS // 2, shuffle=True, pin_memory=True, **options)
    there = losses(loader, "cuda")
    assert engine in ("auto", loader.explain().engine)
    options = {**options, "engine": "cpu", "device": "cpu"}
    here = losses(DataLoader(dataset, PHOTOS // 2, shuffle=True, **options), "cpu")
    torch.testing.assert_close(there, here, rtol=0, atol=0.005)


@pytest.mark.filterwarnings("ignore", "error:fastload")
def test_lightning_trains_on_it(folder, tmp_path):
    lightning = pytest.importorskip("lightning")
    seen = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = network(24)

        def training_step(self, batch):
            seen.append(batch[0])
            return torch.nn.functional.cross_entropy(self.network(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    dataset = first(ImageFolder(folder, crop_transform()), 4)
    trainer = lightning.Trainer(accelerator="cuda", devices=1, max_epochs=1, barebones=True)
    trainer.fit(Model(), DataLoader(dataset, 2, pin_memory=True))
    assert [(type(x), x.is_cuda) for x in seen] == [(torch.Tensor, True)] * 2
    expected = torch.stack([image for image, _ in dataset])
    assert (torch.cat(seen).cpu() - expected).abs().mean() < 0.02


def test_diagnose_finds_the_gpu_and_the_line_that_waits_for_it(folder):
    model = network(24).cuda()

    def step(batch):
        return model(batch[0].cuda()).sum().item()

    loader = DataLoader(ImageFolder(folder, crop_transform()), 4, pin_memory=True, engine="cpu")
    text = str(diagnose(loader, step, seconds=0.3))
    assert torch.cuda.get_device_name() in text
    assert f"test_training.py:{step.__code__.co_firstlineno + 1}" in text
