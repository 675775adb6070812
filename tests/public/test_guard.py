"""The user's code never meets a proxy where it could tell, so none of its handlers runs."""

import functools
import queue
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile
from torch import from_numpy
from torch.utils import dlpack
from torchvision import transforms as v1

from support.arrays import assert_as_stock, assert_equal, seeded, write_photos
from support.common import StockLoader
from support.tracing import Code

from fastload import DataLoader

cv2 = pytest.importorskip("cv2")
BLUR, CLAHE, SHUFFLE = cv2.blur, cv2.createCLAHE(), np.random.shuffle
TO_TENSOR = v1.Compose([v1.Resize((100, 100)), v1.ToTensor()])


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("guarded"), 3)


def in_place(change):
    return lambda x: (change(x), x)[1]


def by_keyword(x):
    return BLUR(ksize=(3, 3), src=x)


def in_a_pool(x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: BLUR(x, (3, 3))).result()


def through_a_queue(x):
    (line := queue.Queue()).put(x)
    return f"{line.queue[0].__array_interface__['shape']}"


def in_a_generator(x):
    return next(BLUR(each, (3, 3)) for each in [x])


def reshaped_in_place(x):
    x.shape = (-1,)
    return x


def resized_in_place(x):
    x.resize((4, 4), refcheck=False)
    return x


OF_ARRAYS = {
    "type is": lambda x: type(x) is np.ndarray,
    "type in a table": lambda x: {np.ndarray: 1}[type(x)],
    "map of type": lambda x: [*map(type, [x])] == [np.ndarray],
    "a function by name": lambda x: BLUR(x, (3, 3)),
    "by keyword": by_keyword,
    "with unpacked arguments": lambda x: BLUR(*[x, (3, 3)]),
    "a partial": functools.partial(BLUR, ksize=(3, 3)),
    "a map": lambda x: [*map(BLUR, [x], [(3, 3)])],
    "a generator": in_a_generator,
    "a method": lambda x: CLAHE.apply(x[..., 0]),
    "shuffle": in_place(lambda x: np.random.shuffle(x)),
    "shuffle by name": in_place(SHUFFLE),
    "a generator's shuffle": in_place(lambda x: np.random.default_rng(0).shuffle(x)),
    "from_numpy by name": lambda x: from_numpy(x),
    "a step of a Compose": v1.Compose([from_numpy]),
    "a Lambda": v1.Compose([v1.Lambda(functools.partial(BLUR, ksize=(3, 3)))]),
    "a constructor": lambda x: torch.ByteTensor(x),
    "new_tensor": lambda x: torch.zeros(1).new_tensor(x),
    "a thread pool": in_a_pool,
    "a queue": through_a_queue,
    "a buffer": lambda x: bytes(memoryview(x)),
    "identity": lambda x: (np.asarray(x) is x, x.view().base is x, x[1:].base is x),
    "its shape": reshaped_in_place,
    "resize": resized_in_place,
    "a method that was looked up before": lambda x: x.astype(type(x) and np.float32),
}
OF_TENSORS = {
    "type is": lambda x: type(x) is torch.Tensor,
    "its class": lambda x: x.__class__ is torch.Tensor,
    "to_dlpack": lambda x: dlpack.from_dlpack(dlpack.to_dlpack(x)),
    "identity": lambda x: x.sub_(x.mean()) is x,
    "new axes in place": lambda x: (x.unsqueeze_(0), x.shape)[1],
    "a parameter": lambda x: torch.nn.Parameter(x).detach(),
    "repr": lambda x: repr(x)[:20],
}
OF_IMAGES = {
    "type is": lambda x: (type(x) is JpegImageFile, type(x.convert("RGB")) is Image.Image),
    "its attributes": lambda x: sorted(vars(x)),
}
CASES = {
    **{f"array: {x}": (lambda file: cv2.imread(file), use) for x, use in OF_ARRAYS.items()},
    **{
        f"tensor: {x}": (lambda file: TO_TENSOR(Image.open(file)), use)
        for x, use in OF_TENSORS.items()
    },
    **{f"image: {x}": (lambda file: Image.open(file), use) for x, use in OF_IMAGES.items()},
}


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", CASES)
def test_a_rare_branch_gets_a_real_value_and_no_handler_runs(photos, name):
    (read, use), calls, handled = CASES[name], [], []

    def sample(index):
        calls.append(index)
        value = read(photos[index % 3])
        try:
            return use(value) if index == 7 else 0
        except BaseException as error:
            handled.append(error)

    assert_as_stock(Code(range(9), sample), is_lazy=None, collate_fn=list)
    assert not handled and calls == [*range(9)] * 2


def test_calls_that_cannot_tell_leave_the_values_lazy(photos):
    def sample(file):
        image, tensor = cv2.imread(file), TO_TENSOR(Image.open(file))
        label = np.zeros(3) + np.random.randint(9) + float(torch.rand(1)) + len(sorted(file))
        assert type(file) is str and isinstance(image, np.ndarray) and torch.is_tensor(tensor)
        return image, tensor, torch.tensor(label)

    assert_as_stock(Code(photos, sample))


def test_an_array_from_pillow_is_read_only_where_numpys_is(photos):
    def sample(file):
        array = np.asarray(Image.open(file))
        try:
            array += 1
        except ValueError as error:
            return np.array(array), str(error)
        return np.array(array), "It was writeable."

    assert_as_stock(Code(photos, sample), is_lazy=None)


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="sys.monitoring has room for several tools")
def test_under_a_debugger_the_values_are_real(photos):
    def tracer(*_):
        return None

    dataset = Code(photos, lambda file: BLUR(cv2.imread(file), (3, 3)))
    before = sys.gettrace()
    sys.settrace(tracer)
    try:
        ours = seeded(DataLoader(dataset, 3, engine="cpu"))
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(before)
    assert_equal(ours, seeded(StockLoader(dataset, 3)))
