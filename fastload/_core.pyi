from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastload._ir.generator_states import States
from fastload._ir.lookup_table import LookupTable
from fastload._ir.operations import Operation
from fastload._ir.request import Request

RECORD: np.dtype[np.void]
PIXELS: np.dtype[np.void]  # See csrc/gpu/pixels.h.
PASS: np.dtype[np.void]  # See csrc/gpu/schedule.h.

def libjpeg_version() -> str | None:
    """None in a build without libjpeg-turbo, which leaves progressive JPEGs to Pillow."""

def usable_simd() -> list[str]:
    """The versions of the kernels that this processor can run: "portable", "avx2", "avx512"."""

def leave_jpegs_to_pillow(value: bool, /) -> None: ...
def simd() -> str:
    """The version that a new Program gets: the one that FASTLOAD_SIMD names, or the fastest."""

def start_jpeg_index(budget: int, file: int) -> None:
    """Gives the process its index of `budget` bytes, in this file or -1. Later calls do nothing."""

def jpeg_index_usage() -> tuple[int, int, int, int]:
    """The fields of JpegIndexStats."""

def draw_batch(
    programs: Sequence[Program],
    parts: NDArray[Any],
    sizes: NDArray[Any],
    states: States,
    calls: Any,
) -> tuple[list[bytes], States, NDArray[np.int32]]:
    """See fastload/_ir/draws.py."""

def draw_one(
    program: Program, size: tuple[int, int], states: States, calls: Any
) -> tuple[bytes, States, tuple[int, int] | None]: ...
def plans(
    program: Program,
    params: list[bytes] | None,
    sizes: NDArray[Any],
    stored_sizes: NDArray[Any],
) -> tuple[NDArray[np.void], NDArray[np.bool_]]:
    """The plans for images of `sizes` (height, width), and which images the transform fits.

    They read copies of `stored_sizes`, and have a row for each image that fits and a column for
    each step. The fields are `kind` and the (y, x) pairs `in_size`, `out_size`, `origin`, `flip`,
    `gives_at`, `gives_size`, `needs_at`, `needs_size`, `box_at`, `box_size`, `erased_at` and
    `erased_size`, and `adjustment`, `amount` and `matrix`; see csrc/plan/plan.h. Raises ValueError
    if the plans differ in length, as they may with a Choice or an Erase.
    """

def nearest_inputs(filter: int, length: int, new_length: int) -> NDArray[np.int32]:
    """The input that each output of a nearest-neighbour resize copies."""

class Program:
    def __init__(
        self,
        operations: Sequence[Operation],
        levels: LookupTable | None,
        *,
        channels: int,
        channels_last: bool,
        reduction_margin: float,
        tile_quality: int = 0,
        reads_once: bool = False,
    ) -> None: ...

def schedule(
    programs: Sequence[Program],
    request: Request,
    pixels: NDArray[np.void],
    size: tuple[int, int],
    channels: int,
    channels_last: bool,
) -> tuple[NDArray[np.int32], list[tuple[int, int, int, int, bool]], int, int, list[int]]:
    """The GPU's table and its launches, the scratch elements, the images, and the unfit samples.

    Samples without pixels are left out. See csrc/gpu/schedule.h.
    """

class Pool:
    def __init__(self, threads: int, memory_budget: int = ...) -> None:
        """Large images wait while those being decoded would take over a quarter of the budget."""

    @staticmethod
    def for_reading(most: int) -> Pool:
        """It starts small threads as samples wait for them."""

    def reserve(self, size: int) -> None:
        """Waits for some of that memory, for an image that is decoded elsewhere."""

    def release(self, size: int) -> None: ...
    def close(self) -> None: ...

class _SampleJob:
    """Starts at once, and is cancelled when it is dropped."""

    def wait(self) -> bool:
        """False if the pool was closed first."""

    def settles_within(self, seconds: float) -> bool:
        """Whether wait() would now return at once."""

    def geometry(self) -> NDArray[np.int32]:
        """5 x samples x (y, x), with zeros for a sample that is not done.

        The original's size and the result's. For a ReadJob, also the JPEG's origin in the stored
        image, and the corner and the size of the window that is needed.
        """

    def costs(self) -> tuple[float, float, float, int]:
        """The seconds spent reading, decoding and transforming, and the records of a cache."""

    def take(self, index: int) -> NDArray[np.uint8]:
        """The bytes of one result that has no place in a batch."""

class _DecodingJob(_SampleJob):
    def undecoded(self) -> list[int]: ...
    def unfit(self) -> list[int]: ...
    def damaged(self) -> list[int]: ...
    def own_bytes(self) -> int:
        """Of the results that have no place in a batch. Those beyond the pool's room are unfit."""

    def render_pixels(self, index: int, rgb: bytes, height: int, width: int) -> None: ...

class RenderJob(_DecodingJob):
    def __init__(
        self,
        pool: Pool | None,
        request: Request,
        programs: Sequence[Program],
        max_pixels: int,
        out: NDArray[np.uint8] | tuple[list[NDArray[np.uint8]], NDArray[np.int64]] | None,
    ) -> None:
        """Without a pool it works on this thread.

        A tuple has an array for each field, and the bytes of each image.
        """

class WindowJob(_DecodingJob):
    """Decodes windows for the GPU. See csrc/jobs/window_job.h."""

    def __init__(
        self,
        pool: Pool,
        request: Request,
        programs: Sequence[Program],
        max_pixels: int,
        arena: NDArray[np.uint8],
    ) -> None: ...
    def bytes(self) -> int: ...
    def copy_to(self, arena: NDArray[np.uint8]) -> None: ...
    def pixels(self) -> NDArray[np.void]: ...

class ReadJob(_SampleJob):
    """Each result is an ordinary JPEG, and its size is that of the image that it is a part of."""

    def __init__(
        self, pool: Pool, request: Request, programs: Sequence[Program], max_pixels: int
    ) -> None: ...

class Latency:
    """The mean wait for a file. See csrc/read/latency.h."""

    SLOW_SECONDS: float
    seconds: float
    is_slow: bool
    def note(self, seconds: float) -> None: ...
    def reset(self) -> None: ...

class Readers:
    """See csrc/read/readers.h."""

    depth: int
    def __init__(self, decoders: Pool, latency: Latency, least: int, most: int) -> None: ...
    def close(self) -> None: ...

class FileBuffers:
    def set_budget(self, size: int) -> None: ...
    def mean_size(self) -> int: ...

class Notifications:
    """See csrc/read/notifications.h."""

    def changes(self) -> int: ...
    def check_folders(self) -> None: ...

class FileJob:
    """Reads a request's files, and finds their sizes. See csrc/read/file_job.h."""

    def __init__(
        self, readers: Readers | None, request: Request, buffers: FileBuffers | None, held: Any
    ) -> None: ...
    def keys(self) -> NDArray[np.int64]: ...
    def watched(self) -> NDArray[np.uint8]: ...
    def wait(self) -> bool: ...
    def settles_within(self, seconds: float) -> bool: ...
    def seconds(self) -> float: ...
    def records(self) -> NDArray[np.void]: ...
    def fingerprints(self) -> NDArray[np.int64]: ...

class OpenJob:
    """See csrc/read/open_job.h."""

    def __init__(self, pool: Pool, files: list[str]) -> None: ...
    def has_within(self, index: int, seconds: float) -> bool: ...
    def take(self, index: int) -> tuple[int, float]: ...

class Mapping:
    is_lost: bool  # The file was cut short under a reader, and only zeros are left.
    address: int
    size: int
    def __init__(self, path: Any, locks: bool) -> None: ...

class KeyTable:
    """Finds keys among the rows of an array, which it holds. See csrc/base/keys.h."""

    def __init__(self, keys: NDArray[np.uint64]) -> None: ...
    def find(self, keys: NDArray[np.uint64]) -> NDArray[np.int64]:
        """The last row that holds each, or -1. Zeros are never found."""

    def get(self, key: bytes) -> int: ...

def path_keys(paths: list[str]) -> NDArray[np.uint64]: ...
def keys_by_date(paths: list[str], sizes_and_times: NDArray[np.int64]) -> NDArray[np.uint64]: ...
def fingerprint(path: str, descriptor: int = -1) -> tuple[bytes, int, float, bytes, bytes, bool]:
    """The fields of identity.Fingerprint."""

def stat_ahead(pool: Pool, files: list[str]) -> None:
    """Brings the files' attributes into the kernel's cache. It does not wait."""

def entry_points(files: list[bytes]) -> list[bytes]:
    """Packed, as a cache's record has them. Empty for a file that needs or has none."""

def crc32(contents: Any, before: int = 0) -> int: ...
def fingerprints(pool: Pool | None, files: list[str], run: int = ...) -> NDArray[np.int64]:
    """A row for each, with that header's Fingerprint. A thread takes `run` files at a time."""

def have_checksums(records: NDArray[np.void]) -> NDArray[np.bool_]: ...
def read_ahead(pool: Pool, records: NDArray[np.void]) -> None: ...
def index_tiles(jpeg: bytes, height: int, width: int) -> NDArray[np.uint8]: ...

# Complete, channels, width, height, orientation. See csrc/jobs/peek.h.
_Peek = tuple[bool, int, int, int, int]

def peek_bytes(contents: bytes) -> _Peek: ...
def peek_file(descriptor: int) -> _Peek: ...
def peek_png(contents: bytes, max_pixels: int) -> tuple[int, int, str] | None:
    """The width, the height and "L", "RGB" or "" of a sound PNG of up to 8 bits, without EXIF."""

def is_sure_to_decode(contents: bytes, max_pixels: int) -> bool:
    """Whether no library would refuse this JPEG or PNG. See csrc/jobs/soundness.h."""

def memory_file() -> int:
    """The descriptor of a new file that lives in memory, and has no name."""

def integers(items: list[Any]) -> NDArray[np.int64] | None:
    """None unless all are plain ints that fit."""

def same_items(first: list[Any], second: list[Any], places: NDArray[np.int64]) -> bool:
    """Whether two lists have one length, and the identical objects at these places."""

def address_of(contents: Any) -> int: ...
def lazy_array_class() -> type[Any]:
    """A class whose objects have a `_state`, and the buffer protocol of their __array__()."""

def turn_into(lazy: Any, make_array: Callable[[], NDArray[Any]]) -> None:
    """Makes an object of that class the array, in place. Raises TypeError."""

# For fastload/_tracing/guard.py. All but the rules belong to the calling thread.
def set_call_rules(watch_of: Callable[[Any], int], screen: Callable[[Any, Any, Any], bool]) -> None:
    """`screen` takes the calling code, the function and its first argument."""

def start_watching(outermost: Any) -> bool:
    """False if it is watching already. The frame `outermost` and its callers are left alone."""

def stop_watching() -> None: ...
def is_watching() -> bool: ...
def unwatched(function: Callable[..., Any]) -> Any:
    """The function, with no reports while it runs. As a member of a class, it is a method."""

def watched(function: Callable[..., Any]) -> Any:
    """The reverse."""

on_call: Callable[..., Any]  # From Python 3.12 on, the callback for sys.monitoring's CALL.
