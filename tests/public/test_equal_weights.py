"""The same seed trains the same weights through fastload as through torch's loader."""

import pytest
import torch
from torch import nn
from torchvision.datasets import ImageFolder

from support import own_datasets as own
from support.common import StockLoader, train_transform

from fastload import DataLoader


def trained(kind, dataset, **options):
    """Its dropout draws from the generator that the loader uses without workers."""
    torch.manual_seed(0)
    features = nn.Conv2d(3, 4, 5, stride=4), nn.ReLU(), nn.Flatten(), nn.Dropout()
    model = nn.Sequential(*features, nn.Linear(4 * 7 * 7, 3))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    loader = kind(dataset, 5, shuffle=True, **options)
    for _ in range(2):
        for images, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels % 3).backward()
            optimizer.step()
    return model.state_dict()


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("kind", ["own", "ImageFolder"])
def test_two_epochs_give_equal_weights(tree, kind, workers):
    files, transform = sorted(tree.rglob("*.jpg")), train_transform()
    dataset = own.Plain(files, transform) if kind == "own" else ImageFolder(tree, transform)
    ours = trained(DataLoader, dataset, num_workers=workers, engine="cpu")
    theirs = trained(StockLoader, dataset, num_workers=workers)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
