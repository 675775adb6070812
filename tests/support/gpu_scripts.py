"""Scripts that need a process of their own on the device. See on_gpu.run_script()."""

import gc
import json
import os
import sys

import torch
from torch.utils import data
from torchvision.datasets import ImageFolder

from support import cuda_stub
from support.common import crop_transform, first
from support.cuda_stub import control

from fastload import DataLoader


def rank(root):
    """One of torchrun's ranks, which trains without ever calling set_device()."""
    torch.distributed.init_process_group("gloo")
    # Not GPU 0 for either, so that a context there is one that the rank did not ask for.
    os.environ["LOCAL_RANK"] = str(int(os.environ["LOCAL_RANK"]) + 1)
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    dataset = first(ImageFolder(root, crop_transform(8)), 8)
    sampler, seen, engines = data.DistributedSampler(dataset, shuffle=False), [], []
    for options in ({"engine": "hybrid"}, {"engine": "cpu"}, {"engine": "stock", "num_workers": 1}):
        loader = DataLoader(dataset, 2, sampler=sampler, pin_memory=True, **options)
        for images, labels in loader:
            assert images.device == device
            expected = torch.stack([dataset[index][0] for index in labels])
            torch.testing.assert_close(images.to(device).cpu(), expected)
            seen += labels.tolist()
        engines.append(loader.explain().engine)
    contexts = control.contexts() if cuda_stub.is_active() else None
    torch.manual_seed(0)
    model = torch.nn.Conv2d(3, 8, 8).to(device)
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    for images, labels in DataLoader(dataset, 2, sampler=sampler, pin_memory=True, engine="cpu"):
        torch.nn.functional.cross_entropy(model(images).flatten(1), labels.to(device)).backward()
        for parameter in model.parameters():
            gradient = parameter.grad.cpu()
            torch.distributed.all_reduce(gradient)
            parameter.grad.copy_(gradient)
        optimiser.step()
    torch.distributed.destroy_process_group()
    return {"seen": seen, "engines": engines, "contexts": contexts, "bias": model.bias.tolist()}


def collect(samples):
    gc.collect()
    return data.default_collate(samples)


def fork_over_garbage(root, is_guarded):
    """A worker collects a cycle that holds one of our batches."""
    from support.private.runtime import forking

    if is_guarded == "False":
        forking.keep_in_children = forking.keep_events_in_children = lambda tensor: None
    gc.disable()
    dataset = first(ImageFolder(root, crop_transform()), 4)
    cycle = [next(iter(DataLoader(dataset, 2, pin_memory=True, engine="cpu")))]
    cycle += [cycle, cycle[0][0] * torch.ones(1, device="cuda")]
    del cycle
    return len(list(data.DataLoader(dataset, 2, num_workers=1, collate_fn=collect)))


def prefetch_under_the_sanitizer(root):
    dataset, stream = first(ImageFolder(root, crop_transform()), 4), torch.cuda.Stream()
    sums = []
    for images, _ in DataLoader(dataset, 2, pin_memory=True, engine="stock"):
        with torch.cuda.stream(stream):
            sums.append(images.cuda(non_blocking=True).mul(2))
    return len(sums)


if __name__ == "__main__":
    result = globals()[sys.argv[1]](*sys.argv[2:])
    sys.stdout.write(f"RESULT {json.dumps(result)}\n")
