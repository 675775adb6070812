"""What an experiment found, as plain data. Times are in seconds, and shares are from 0 to 1."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple


class Mark(NamedTuple):
    """One turn of the loop."""

    asked: float
    got: float
    done: float
    opens_epoch: bool = False


class MachineReading(NamedTuple):
    """The whole machine, since the reading before."""

    time: float
    cpu: float  # Of the cores that this process may use, by any process.
    memory: float
    disk: float  # Bytes read in a second.
    network: float
    gpu: float | None


@dataclass(frozen=True)
class Usage:
    """The CPU that a phase took, in cores."""

    thread: float = 0  # The loop's own thread within an epoch, including its waits for a core.
    process: float = 0
    children: float = 0
    opening: float = 0  # As `thread`, while an epoch starts, which is when it forks the workers.

    @property
    def cores(self) -> float:
        return self.process + self.children


@dataclass(frozen=True)
class Phase:
    """The times are those of an average batch."""

    wait: float = 0
    step: float = 0
    opening: float = 0  # The part of `wait` that comes from starting each epoch.
    usage: Usage = Usage()
    stages: dict[str, float] = field(default_factory=dict)  # fastload's, over all of its threads.
    read_latency: float = 0  # As in stats().
    reads_under_way: float = 0
    marks: tuple[Mark, ...] = ()
    readings: tuple[MachineReading, ...] = ()

    @property
    def period(self) -> float:
        return self.wait + self.step

    @property
    def cpu(self) -> float:
        return sum(x.cpu for x in self.readings) / max(len(self.readings), 1)

    @property
    def gpu(self) -> float | None:
        """From the later half, since NVML averages over as much as the last second."""
        later = [x.gpu for x in self.readings[len(self.readings) // 2 :] if x.gpu is not None]
        return sum(later) / len(later) if later else None


SpotKind = Literal[
    "decoding", "transform", "user", "library", "engine", "data_parallel", "activation_stats"
]


class Spot(NamedTuple):
    """A place where time goes."""

    name: str
    kind: SpotKind


@dataclass(frozen=True)
class Profile:
    shares: dict[Spot, float] = field(default_factory=dict)  # The largest first.

    def share_of(self, kind: SpotKind) -> float:
        return sum(share for spot, share in self.shares.items() if spot.kind == kind)


@dataclass(frozen=True)
class Setup:
    """The loader's kind and settings, and the machine's size."""

    cores: int
    library: Literal["torch", "fastai"] | None = "torch"  # None for any other iterable.
    engine: str | None = None  # None for a loader that is not fastload's.
    obstacle: str | None = None  # Why fastload does not serve it, or would not.
    workers: int = 0
    threads: int = 1
    is_persistent: bool = False
    has_cache: bool = False
    is_cached: bool = False  # Whether nearly all of its images come from that cache.
    # Whether a default cache would hold much smaller images than the originals.
    gains_from_a_cache: bool = False
    has_idle_gpu: bool = False

    @property
    def is_native(self) -> bool:
        return self.engine not in (None, "stock")


@dataclass(frozen=True)
class Batch:
    samples: int | None = None
    bytes: int = 0
    is_on_gpu: bool = False
    is_pinned: bool = False


@dataclass(frozen=True)
class GpuFacts:
    name: str
    upload: float = 0  # Of the batch. For one that arrives on the GPU, of a byte for each value.
    backlog: float = 0  # The share of a lone step that remains for the GPU when `step` returns.
    memory: float = 0
    synchronisations: dict[str, int] = field(default_factory=dict)  # In one step, by line.
    nvml_error: str | None = None


@dataclass(frozen=True)
class Measurements:
    setup: Setup
    loader: Phase
    together: Phase
    step: Phase
    batch: Batch = Batch()
    first_batch: float = 0
    gpu: GpuFacts | None = None  # None where the step uses none.
    loader_profile: Profile = Profile()
    step_profile: Profile = Profile()
    workers_busy: float | None = None  # The share of a sample's time that is work, not waiting.
    skipped: dict[str, str] = field(default_factory=dict)
    # Steps that come before the resize, with their image's pixels over those of the final one.
    early_steps: dict[str, float] = field(default_factory=dict)
