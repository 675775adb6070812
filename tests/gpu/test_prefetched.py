"""With pin_memory=True, scripts work whether they were written for torch's loader or for ours."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from torch.utils import data
from torchvision import tv_tensors, utils
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from support import cuda_stub
from support.common import StockLoader, crop_transform, first
from support.cuda_stub import control
from support.on_gpu import HYBRID

from fastload import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:fastload. Images arrived")


@pytest.fixture
def dataset(folder):
    return first(ImageFolder(folder, crop_transform(16)), 4)


@pytest.fixture(params=["cpu", "stock"])
def images(request, dataset):
    return next(iter(DataLoader(dataset, 4, pin_memory=True, engine=request.param)))[0]


@pytest.fixture
def stock(dataset):
    return next(iter(StockLoader(dataset, 4, pin_memory=True)))[0]


def convolution(device="cpu"):
    torch.manual_seed(0)
    return torch.nn.Conv2d(3, 2, 3).to(device)


def added_to_the_hosts(x):
    total = torch.zeros(3)
    total += x.mean((0, 2, 3))
    return total


def stored_on_the_host(x):
    store = torch.zeros(8, 3, 16, 16)
    store[2:6] = x
    return store


def changed_in_place(x):
    x.sub_(torch.ones(3, 1, 1)).mul_(2)
    x[0] = torch.zeros(3, 16, 16)
    return x


def changed_through_its_array(x):
    x.numpy()[1] = 7
    return x * 1


def mixed_up(x):
    order = torch.tensor([2, 0, 3, 1])
    return 0.3 * x + 0.7 * x[order]


def with_a_gradient(x):
    x.requires_grad_()
    convolution()(x).square().sum().backward()
    return x.grad


def through_a_file(x):
    file = io.BytesIO()
    torch.save({"images": x}, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)["images"]


SCRIPTS = {
    "numpy": lambda x: x[0].permute(1, 2, 0).numpy(),
    "asarray": lambda x: np.asarray(x),
    "numpy's functions": lambda x: np.transpose(utils.make_grid(x), (1, 2, 0)),
    "an array's arithmetic": lambda x: x[0, 0] * np.ones(16, np.float32),
    "PIL": lambda x: np.array(v2.functional.to_pil_image(x[0].round().clamp(0, 1))),
    "item": lambda x: x.max().item(),
    "tolist": lambda x: x[0, 0, 0].tolist(),
    "host constants": lambda x: x * torch.tensor([1.0, 2, 3]).view(3, 1, 1) + 1,
    "constants first": lambda x: torch.ones(3, 1, 1) - x,
    "a mask": lambda x: x[:, 0][torch.eye(16, dtype=torch.bool).expand(4, 16, 16)],
    "cat": lambda x: torch.cat([x, torch.zeros(1, 3, 16, 16)]),
    "where": lambda x: torch.where(torch.eye(16, dtype=torch.bool), x, 0),
    "a model on the CPU": lambda x: convolution()(x),
    "a model on the GPU": lambda x: convolution("cuda")(x.cuda()),
    "a generator": lambda x: x.clone().uniform_(generator=torch.Generator().manual_seed(0)),
    "Normalize": lambda x: v2.Normalize([1, 2, 3], [4, 5, 6])(x).numpy(),
    "a blur": lambda x: v2.functional.gaussian_blur(x, [3, 3]).numpy(),
    "pin_memory": lambda x: x.pin_memory().cuda(non_blocking=True),
    "pickle": lambda x: pickle.loads(pickle.dumps(x)).numpy(),
    "deepcopy": lambda x: copy.deepcopy(x).numpy(),
    "the rows": lambda x: np.stack([row.numpy() for row in x]),
    **{
        script.__name__: script
        for script in (added_to_the_hosts, stored_on_the_host, changed_in_place, mixed_up)
    },
    **{x.__name__: x for x in (changed_through_its_array, with_a_gradient, through_a_file)},
}


@pytest.mark.parametrize("name", SCRIPTS)
@pytest.mark.filterwarnings("ignore:__array_wrap__")
def test_a_script_for_torchs_loader_gets_its_result(images, stock, name):
    ours, expected = SCRIPTS[name](images), SCRIPTS[name](stock)
    assert isinstance(ours, type(expected))
    if isinstance(expected, torch.Tensor) and type(ours) is torch.Tensor:
        assert ours.device == expected.device
    ours, expected = (torch.as_tensor(x).detach().cpu() for x in (ours, expected))
    torch.testing.assert_close(ours, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.filterwarnings("ignore:__array__ implementation")  # Of torch's tensors too.
def test_a_batch_can_be_plotted(images, stock):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    shown = figure.subplots().imshow(images[0].permute(1, 2, 0).clamp(0, 1)).get_array()
    np.testing.assert_allclose(shown, stock[0].permute(1, 2, 0).clamp(0, 1).numpy(), atol=1e-6)


def test_an_image_meets_its_mask_which_is_on_the_host():
    samples = [(torch.rand(3, 4, 4), torch.rand(1, 4, 4))] * 2
    ((images, masks),) = DataLoader(samples, 2, pin_memory=True, engine="stock")
    assert (images.is_cuda, masks.is_cuda) == (True, False)
    assert torch.equal((images * masks)[0], samples[0][0] * samples[0][1])


@pytest.mark.filterwarnings("error")
def test_a_script_that_never_moves_its_images_works_in_silence(images, stock):
    assert images.is_cuda
    result = convolution("cuda")(images * 2 - torch.ones(3, 1, 1, device="cuda"))
    assert type(result) is torch.Tensor
    torch.testing.assert_close(result.cpu(), convolution()(stock * 2 - 1), rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize(
    "move",
    [
        lambda x: x.cuda(non_blocking=True),
        lambda x: x.to("cuda"),
        lambda x: x.to(device=0, dtype=torch.float32),
        lambda x: x.type(torch.cuda.FloatTensor),
        lambda x: x.type_as(torch.ones(1, device="cuda")),
    ],
)
@pytest.mark.filterwarnings("ignore:The torch.cuda..DtypeTensor")
def test_each_move_gives_a_plain_tensor_of_its_own(images, stock, move):
    for _ in range(3):
        moved = move(images)
        assert (type(moved), moved._base) == (torch.Tensor, None)
        assert torch.equal(moved.cpu(), stock)
        moved.zero_()
    assert torch.equal(images.cpu(), stock)


@pytest.mark.parametrize("edit", [lambda x: x[1].mul_(2), lambda x: x.numpy().fill(3)])
def test_a_move_has_the_values_of_its_moment(images, stock, edit):
    def script(x):
        before, copy = x.cuda(), x.clone()
        edit(x)
        return [y.cpu() for y in (before, copy.cuda(), x.cuda(), x[1:].cuda())]

    assert all(map(torch.equal, script(images), script(stock)))


@pytest.mark.stub
@pytest.mark.filterwarnings("error")
def test_a_use_on_the_host_needs_no_copy_back_and_has_torchs_bits(images, stock):
    def script(x):
        torch.manual_seed(0)
        x = v2.functional.gaussian_blur(x + torch.randn_like(x), [3, 3])
        return x.mean((0, 2, 3)).numpy().tolist(), x.std().item()

    with control.journal() as calls:
        ours = script(images)
    assert ours == script(stock)
    assert not [call for call in calls if call.kind in ("download", "upload")]


@pytest.mark.parametrize("engine", ["cpu", "stock", HYBRID])
def test_batches_that_are_kept_hold_no_device_memory(folder, engine):
    dataset = ImageFolder(folder, crop_transform(64))
    loader = DataLoader(dataset, 2, pin_memory=True, engine=engine)
    loader.explain()
    before = torch.cuda.memory_allocated()
    kept = list(loader)
    assert torch.cuda.memory_allocated() - before <= 1.1 * kept[0][0].nbytes
    for (ours, _), (theirs, _) in zip(kept, StockLoader(dataset, 2), strict=True):
        assert torch.equal(ours.cuda().cpu(), theirs)


@pytest.mark.stub
def test_once_a_script_shows_that_it_never_moves_its_images_its_work_stays_on_the_gpu(dataset):
    model, loader = convolution("cuda"), DataLoader(dataset, 2, pin_memory=True)
    for _ in range(3):
        with control.journal() as calls:
            results = [model(images * 2).cpu() for images, _ in loader]
    assert not [call for call in calls if call.kind == "pageable-upload"]
    expected = [convolution()(images * 2) for images, _ in StockLoader(dataset, 2)]
    torch.testing.assert_close(results, expected, rtol=1e-2, atol=1e-2)


def test_a_change_in_place_on_the_gpu_lasts(images, stock):
    images[:2].sub_(torch.ones(3, 1, 1, device="cuda"))
    stock[:2] -= 1
    assert torch.equal(images.cuda().cpu(), stock)
    np.testing.assert_array_equal(images.numpy(), stock.numpy())


@pytest.mark.filterwarnings("ignore")
def test_torchscript_takes_it(images, stock):
    result = torch.jit.script(convolution("cuda"))(images)
    torch.testing.assert_close(result.cpu(), convolution()(stock), rtol=1e-2, atol=1e-2)


def test_a_real_mistake_keeps_torchs_error(images):
    with pytest.raises(RuntimeError, match="must match the size"):
        images * torch.ones(5)
    with pytest.raises(RuntimeError, match="must match the size"):
        images * torch.ones(5, device="cuda")


@pytest.mark.stub  # It has four devices.
def test_a_model_on_another_gpu_gets_the_batch(images, stock):
    model = convolution("cuda:1")
    with pytest.warns(UserWarning, match="copied to cuda:1.*set_device"):
        results = model(images), model(images.to("cuda:1"))
    for result in results:
        assert result.device.index == 1
        torch.testing.assert_close(result.cpu(), convolution()(stock))


def test_a_subclass_stays_one():
    sample = tv_tensors.Image(torch.rand(3, 4, 4))
    ((image,),) = DataLoader([sample], collate_fn=list, pin_memory=True, engine="stock")
    ((expected,),) = StockLoader([sample], collate_fn=list, pin_memory=True)
    assert type(image.to("cuda")) is type(expected.to("cuda"))
    np.testing.assert_array_equal(image.numpy(), sample.numpy())


def test_resident_tensors_can_be_used_on_the_host():
    dataset = data.TensorDataset(torch.rand(4, 3, 4, 4), torch.arange(4))
    ((images, labels),) = DataLoader(dataset, 4, resident=True)
    assert images.is_cuda and labels.is_cuda
    assert labels.numpy().tolist() == [0, 1, 2, 3]
    np.testing.assert_array_equal(images.numpy(), dataset.tensors[0].numpy())


def test_autocast_takes_it(images, stock):
    with torch.autocast("cuda", torch.float16):
        ours, expected = convolution("cuda")(images), convolution("cuda")(stock.cuda())
    assert (type(ours), ours.dtype) == (torch.Tensor, torch.float16)
    torch.testing.assert_close(ours.cpu(), expected.cpu(), rtol=1e-2, atol=1e-2)


def copied_to_each(tensors, devices, _):
    return [[tensor.to(device) for tensor in tensors] for device in devices]


@pytest.mark.filterwarnings("ignore")
def test_data_parallel_takes_it(images, stock, monkeypatch):
    if cuda_stub.is_active():  # Where NCCL cannot run.
        monkeypatch.setattr("torch._C._broadcast_coalesced", copied_to_each)
    model = torch.nn.DataParallel(convolution("cuda"), range(min(torch.cuda.device_count(), 2)))
    with torch.no_grad():
        result = model(images)
    torch.testing.assert_close(result.cpu(), convolution()(stock), rtol=1e-2, atol=1e-2)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("device", ["cuda", "cpu"])
@pytest.mark.parametrize(
    "options",
    [
        {"backend": "aot_eager"},
        pytest.param({}, marks=pytest.mark.real_gpu),
        pytest.param({"mode": "reduce-overhead"}, marks=pytest.mark.real_gpu),
    ],
    ids=str,
)
def test_torch_compile_takes_it_as_one_graph(dataset, stock, device, options):
    torch.compiler.reset()
    layer = convolution(device)
    model = torch.compile(lambda x: layer(x * 2).relu(), fullgraph=True, **options)
    for step in range(4):
        with torch._dynamo.config.patch(error_on_recompile=step > 0):
            ((images, _),) = DataLoader(dataset, 4, pin_memory=True, engine="cpu")
            result = model(images)
        result.sum().backward()
        expected = convolution()(stock * 2).relu()
        torch.testing.assert_close(result.cpu(), expected, rtol=1e-2, atol=1e-2)


@pytest.mark.stub
def test_using_it_on_the_gpu_copies_no_pixels(images):
    model = convolution("cuda")
    with control.journal() as calls:
        model(images.flip(3).float().cuda())
    assert not [call for call in calls if call.kind != "upload" or call.amount > 99]
