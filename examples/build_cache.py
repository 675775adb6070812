"""Resizes a folder of images once, and then reads it with and without the originals.

`fastload cache build SRC DST` does the first step from the command line.
"""

import argparse

from torchvision import datasets, transforms

import fastload

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source", help="a folder with a folder for every class")
parser.add_argument("cache", help="where to put the cache")
arguments = parser.parse_args()

fastload.build_cache(arguments.source, arguments.cache, size=256)

transform = transforms.Compose([transforms.RandomResizedCrop(224), transforms.ToTensor()])

# Labels and order come from your own dataset, and the pixels from the cache.
dataset = datasets.ImageFolder(arguments.source, transform)
loader = fastload.DataLoader(dataset, 64, shuffle=True, cache=arguments.cache, on_error="skip")
print(loader.explain())

# This one works on a machine that has only the cache.
cached = fastload.CachedDataset(arguments.cache, transform)
images, labels = next(iter(fastload.DataLoader(cached, 64, shuffle=True)))
print(cached, tuple(images.shape))
