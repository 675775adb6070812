"""A DCGAN on 64-pixel images. Its cache holds the resized pixels, so the batches are unchanged."""

import argparse

import torch
from torch import nn
from torchvision import datasets, transforms, utils

from fastload import DataLoader

NOISE = 100

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", help="has at least one subfolder of images")
parser.add_argument("--cache", default="cache")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--width", type=int, default=64, help="channels in the outermost layers")
parser.add_argument("--out", default="samples.png")
arguments = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
steps = [transforms.Resize(64), transforms.CenterCrop(64), transforms.ToTensor()]
dataset = datasets.ImageFolder(
    arguments.folder, transforms.Compose([*steps, transforms.Normalize(0.5, 0.5)])
)
loader = DataLoader(dataset, 128, shuffle=True, device=device, cache=arguments.cache)

widths = [arguments.width << level for level in range(4)]
generator = nn.Sequential(nn.ConvTranspose2d(NOISE, widths[-1], 4))
critic = nn.Sequential()
for wide, narrow in zip(widths[::-1], [*widths[-2::-1], 3], strict=True):
    generator.extend([nn.BatchNorm2d(wide), nn.ReLU(), nn.ConvTranspose2d(wide, narrow, 4, 2, 1)])
for narrow, wide in zip([3, *widths], widths, strict=False):
    norm = nn.BatchNorm2d(wide) if narrow > 3 else nn.Identity()
    critic.extend([nn.Conv2d(narrow, wide, 4, 2, 1), norm, nn.LeakyReLU(0.2)])
generator.append(nn.Tanh()).to(device)
critic.append(nn.Conv2d(widths[-1], 1, 4)).to(device)
optimisers = {x: torch.optim.Adam(x.parameters(), 2e-4, (0.5, 0.999)) for x in (generator, critic)}


def improve(network: nn.Sequential, loss: torch.Tensor) -> None:
    optimisers[network].zero_grad()
    loss.backward()
    optimisers[network].step()


def imagine(count: int) -> torch.Tensor:
    images: torch.Tensor = generator(torch.randn(count, NOISE, 1, 1, device=device))
    return images


softplus = nn.functional.softplus
for epoch in range(arguments.epochs):
    for real, _ in loader:
        fake = imagine(len(real))
        improve(critic, (softplus(-critic(real)) + softplus(critic(fake.detach()))).mean())
        improve(generator, softplus(-critic(fake)).mean())
    print(f"epoch {epoch + 1}: {loader.stats()}")
utils.save_image(imagine(64).detach() / 2 + 0.5, arguments.out)
