"""Several views of one image, and a collate_fn that only arranges its samples."""

import random
from unittest import mock

import pytest
import torch
from PIL import ImageFilter, ImageOps
from torch.nn import functional
from torch.utils.data import default_collate
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from support.common import STD, StockLoader, assert_same, crop_transform, epoch, first
from support.own_datasets import load
from support.private.engines import CpuEngine
from support.tracing import Code, assert_served, without_pillows_decoder

from fastload import DataLoader


@pytest.fixture
def files(folder):
    return sorted(folder.rglob("*.jpg"))[:8]


def softened(image):
    image = image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))
    return ImageOps.solarize(image) if random.random() < 0.3 else image


def view(t, side, *steps, start=()):
    colours = [t.RandomApply([t.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8), t.RandomGrayscale(0.4)]
    crop = t.RandomResizedCrop(side, interpolation=t.InterpolationMode.BICUBIC)
    return t.Compose([*start, crop, t.RandomHorizontalFlip(), *colours, *steps])


def views(*transforms):
    return lambda image: [transform(image) for transform in transforms]


def stacked(crops):
    return torch.stack([v1.ToTensor()(crop) for crop in crops])


FLOATS = v2.ToDtype(torch.float32, scale=True)
VIEWS = {
    "DINO": views(*(view(v1, side, softened, v1.ToTensor()) for side in (40, 40, 16, 16, 16))),
    "SimCLR": views(*[view(v1, 32, v1.GaussianBlur(5), v1.ToTensor())] * 2),
    "v2": views(*[view(v2, 32, v2.GaussianBlur(5), v2.ToImage(), FLOATS)] * 2),
    "v2 on bytes": views(*[view(v2, 32, v2.GaussianBlur(5), FLOATS, start=[v2.ToImage()])] * 2),
    "floats": views(*[view(v1, 32, v1.GaussianBlur(5), start=[v1.ToTensor()])] * 2),
    "TenCrop": v1.Compose([v1.Resize(40), v1.TenCrop(32), stacked, lambda x: x * 0.5]),
    "FiveCrop": v2.Compose([v2.ToImage(), v2.FiveCrop(24)]),
}


@pytest.mark.parametrize("name", VIEWS)
def test_views_are_torchs_own_for_a_seed(folder, name):
    assert_served(first(ImageFolder(folder, VIEWS[name]), 8), magnifies=True, shuffle=True)


def test_lightlys_views_are_served(folder):
    lightly = pytest.importorskip("lightly.transforms")
    for transform in (
        lightly.SimCLRTransform(32),
        lightly.DINOTransform(40, local_crop_size=16, n_local_views=2),
    ):
        assert_served(first(ImageFolder(folder, transform), 8), 1 / 255 / min(STD), magnifies=True)


@pytest.mark.parametrize("name", ["DINO", "TenCrop"])
def test_a_file_is_decoded_once_for_all_its_views(files, name):
    loader = DataLoader(Code(files, lambda x: VIEWS[name](load(x))), 4)
    with mock.patch.object(
        CpuEngine, "submit", autospec=True, side_effect=CpuEngine.submit
    ) as submit:
        list(loader)
    requests = [call.args[1] for call in submit.call_args_list]
    assert [len(set(x.rows.tolist())) for x in requests] == [4] * len(loader)
    assert all(len(x.rows) >= 20 for x in requests)


def written_through_a_view(x):
    part = x[:, 2:9, 3:7]
    part *= 0
    return x, part


def written_under_a_view(x):
    part = x[None, :, 4:20]
    x.sub_(1)
    stack = torch.stack([x, x])
    x += 2
    return part, stack, x


def reshaped_in_place(x):
    x.unsqueeze_(0)
    return x


LAZY = [
    written_under_a_view,
    lambda x: (x.permute(1, 2, 0), x.permute(2, 1, 0).contiguous(), x.transpose(1, 2)[:, 1:]),
    lambda x: x.permute(1, 2, 0) * torch.tensor([1.0, 2.0, 3.0]),
    lambda x: (x.unsqueeze(0).squeeze(0).narrow(2, 3, 9), x.reshape(1, 3, 48, 48), *x.split(40, 1)),
    lambda x: (x.flip(-1, -2), torch.flip(x, dims=[1]), x.rot90(3, (2, 1))),
    lambda x: (
        functional.pad(x[None], (1, 2, 3, 4), "reflect"),
        functional.interpolate(x[None], 31),
    ),
    lambda x: ((x > 0.3).long(), x.clamp(0, 1).neg(), (x * 9).round().to(torch.int16), ~(x < 0)),
    lambda x: torch.cat([x[None], x.flip(2)[None]]).mul_(2).half(),
    lambda x: (x[[2, 1, 0]], x.permute(1, 2, 0)[..., torch.tensor([1, 1, 0])]),
    lambda x: torch.stack([torch.stack([x, -x])] * 3),
]
REAL = [
    *(written_through_a_view, reshaped_in_place),
    lambda x: (
        x[1],
        x[:, ::2],
        x[:, 3],
        x.flip(0),
        x.view(3, -1),
        x.permute(1, 0, 2),
        x[[2, 1]],
    ),
    lambda x: (torch.cat([x, x]), torch.stack([x, x], 1), x + x.flip(1), x.view(torch.int32)),
    lambda x: x.abs().pow(1.3),
    lambda x: x.permute(1, 2, 0).contiguous().view(-1, 3),
]


@pytest.mark.parametrize("uses", [LAZY, REAL], ids=["lazy", "real"])
def test_a_tensor_that_is_cut_and_rearranged_behaves_as_torchs(files, uses):
    transform = crop_transform()

    def sample(file):
        image = load(file).copy().crop(None).transpose(0)  # So that it is traced step by step.
        return [use(transform(image)) for use in uses]

    dataset = Code(files, sample)
    loader = DataLoader(dataset, 4, engine="cpu")
    assert_same(epoch(loader), epoch(StockLoader(dataset, 4)))
    assert ("needed at once" in str(loader.explain())) == (uses is REAL)


def by_fields(samples):
    images, labels = zip(*samples, strict=True)
    return {"pixels": torch.stack(images).contiguous().float(), "labels": torch.tensor(labels)}


def twice(samples):
    images = [image.to("cpu") for image, _ in samples]
    return torch.cat([x.unsqueeze(0) for x in images]), images, torch.stack(images[::-1]) / 2


def now_and_then_in_place(samples):
    stack = torch.stack([image for image, _ in samples])
    if len(samples) < 4:
        stack[0] = 0
        samples[1][0].add_(1)
    return stack, samples


@pytest.mark.parametrize("is_known", [True, False])
@pytest.mark.parametrize(
    "collate_fn", [by_fields, twice, now_and_then_in_place, lambda x: default_collate([*x])]
)
def test_a_collate_fn_that_stacks_gives_torchs_batches(folder, collate_fn, is_known):
    dataset = first(ImageFolder(folder, crop_transform(100)), 6)
    dataset = dataset if is_known else Code(range(6), dataset.__getitem__)
    loader = DataLoader(dataset, 4, collate_fn=collate_fn)
    assert "proxies" in str(loader.explain())
    with without_pillows_decoder():
        ours = epoch(loader)
    theirs = epoch(StockLoader(dataset, 4, collate_fn=collate_fn))
    if collate_fn is twice:  # Its stack must not share memory with its list.
        ours[0][0].zero_(), theirs[0][0].zero_()
    assert_same(ours, theirs)
    assert {type(x) for x in torch.utils._pytree.tree_leaves(ours)} <= {torch.Tensor, int}


def mixed(samples):
    images = torch.stack([image for image, _ in samples])
    return images * random.random()


def picky(samples):
    return torch.stack([x if type(x) is torch.Tensor else x * 0 for x, _ in samples])


@pytest.mark.parametrize("collate_fn", [mixed, picky, lambda x: x[0][0].numpy().sum()])
def test_a_collate_fn_that_has_needed_pixels_gets_real_samples(folder, collate_fn):
    loader = DataLoader(ImageFolder(folder, crop_transform(100)), 4, collate_fn=collate_fn)
    random.seed(0)
    next(iter(loader))
    assert ("proxies" in str(loader.explain())) == (collate_fn is mixed)


def test_samples_may_differ_in_which_of_their_images_is_put_off(files):
    def sample(file):
        both = [v1.ToTensor()(load(file).crop((x, 0, x + 9, 9))) for x in (0, 9)]
        both[files.index(file) % 2].sum()
        return both

    assert_served(Code(files[1:], sample), is_lazy=False)
