"""What to change, for each cause. The most promising comes first."""

import re
from collections.abc import Iterator

from fastload._runtime import installation
from fastload._runtime.stats import NOTABLE_LATENCY
from fastload._tools.diagnose.measurements import Measurements, Profile, Setup, Spot
from fastload._tools.diagnose.page import Advice
from fastload._tools.diagnose.verdict import Cause, Verdict, has_idle_cores

COSTLY_STATS = 0.03  # A small share of a step on the CPU, where nothing is copied, grows on a GPU.
DOMINANT = 0.4  # The share of the loader's time from which one place is named.

OUR_ACTIVATION_STATS = Advice(
    "fastai's ActivationStats copies every layer's input and output to the host in each step, and "
    "a GPU waits meanwhile. fastload's gives the same numbers and plots, and computes them on the "
    "device. With either, every=20 records only one step in 20.",
    "from fastload.fastai import ActivationStats",
)


def advise(found: Measurements, verdict: Verdict) -> tuple[Advice, ...]:
    if verdict.cause == Cause.STORAGE:
        return tuple(_for_storage(found))
    if verdict.cause == Cause.TRANSFER:
        return tuple(_for_transfer(found))
    if verdict.bottleneck == "cpu":
        return tuple(_for_cpu(found, verdict.cause))
    return tuple(_for_step(found, verdict.cause))


def _call(setup: Setup, arguments: str, is_ours: bool = False) -> str:
    """The line that makes this kind of loader, with more arguments."""
    if setup.library == "fastai":
        if is_ours:
            return f"dls = fastload.fastai.wrap_dls(dls, {arguments})"
        return f"dls = ImageDataLoaders.from_folder(..., {arguments})"
    return f"loader = {'fastload.' if is_ours else ''}DataLoader(dataset, ..., {arguments})"


def _with_option(setup: Setup, name: str, value: object) -> str:
    """The line, or the flag, that gives the loader one of fastload's options."""
    if installation.current:
        return installation.option(name, value)
    return _call(setup, f"{name}={value!r}".replace("'", '"'), is_ours=True)


def _dominant(profile: Profile) -> tuple[Spot, float] | None:
    """A transform, or a line of the user's, that takes much of the time."""
    own = (x for x in profile.shares.items() if x[0].kind in ("transform", "user"))
    return next((x for x in own if x[1] >= DOMINANT), None)


def _can_cache(setup: Setup) -> bool:
    return setup.library is not None and not setup.obstacle and not setup.has_cache


def _for_storage(found: Measurements) -> Iterator[Advice]:
    setup, dominant = found.setup, _dominant(found.loader_profile)
    if dominant:
        yield Advice(f"{dominant[1]:.0%} of the time goes to {dominant[0].name}.")
    if _can_cache(setup):
        yield Advice(
            "Keep the images in a cache on a local disk, which fills during the first epoch.",
            _with_option(setup, "cache", "/local/disk/cache"),
        )
    elif setup.has_cache and not setup.is_cached:
        yield Advice(
            "The wait is for the originals that the cache does not have yet. It ends once the "
            "cache is full, after one epoch."
        )
    elif setup.is_cached and found.loader.read_latency >= NOTABLE_LATENCY:
        yield Advice(
            "The wait is for the storage of the originals, which the loader checks for changes. "
            "A CachedDataset never looks at them.",
            "dataset = fastload.CachedDataset(cache, transform)",
        )
    elif setup.is_cached and setup.library == "torch":
        yield Advice(
            "Move the cache to a faster disk. If it is larger than memory, read it in long runs.",
            _call(setup, "sampler=fastload.BlockShuffleSampler(dataset)", is_ours=True),
        )
    else:
        yield Advice("Copy the files to a local SSD, or to memory.")
    if setup.library and (dominant or not found.loader.stages) and has_idle_cores(found):
        yield Advice(
            "More reads at once hide the wait for each, even beyond the number of cores.",
            _call(setup, f"num_workers={2 * max(setup.workers, setup.cores)}"),
        )


def _for_cpu(found: Measurements, cause: Cause) -> Iterator[Advice]:
    setup, loader, dominant = found.setup, found.loader, _dominant(found.loader_profile)
    runs_python = not loader.stages or dominant is not None
    if cause == Cause.OPENING and found.workers_busy is not None and not setup.is_persistent:
        if setup.library == "torch":  # fastai takes the argument, and makes no use of it.
            yield Advice(
                "Keep the workers between epochs.", _call(setup, "persistent_workers=True")
            )
    elif cause == Cause.WORK and has_idle_cores(found):
        if setup.library and runs_python and not setup.workers:
            yield Advice(
                "With num_workers=0, your own thread makes each batch between two steps.",
                _call(setup, f"num_workers={setup.cores}"),
            )
        elif not runs_python and setup.threads < setup.cores:
            yield Advice("Cores are idle.", _with_option(setup, "threads", setup.cores))
        elif runs_python and 0 < setup.workers < setup.cores:
            yield Advice("Cores are idle.", _call(setup, f"num_workers={setup.cores}"))
    if dominant and not re.search("Resize|Crop", dominant[0].name):  # For the faster loader.
        yield _costly(*dominant, found.early_steps.get(dominant[0].name))
    yield _faster_loader(setup)
    if setup.gains_from_a_cache and setup.engine is None:
        yield _cache(setup)
    if setup.engine in ("cpu", "hybrid") and found.batch.is_on_gpu and _mostly_decodes(found):
        yield Advice(
            "Most of the loader's time goes to decoding. The GPU can decode JPEGs, which is "
            "slightly lossy. `fastload bench` shows what that gains.",
            _with_option(setup, "engine", "gpu"),
        )


def _mostly_decodes(found: Measurements) -> bool:
    stages = found.loader.stages
    return 2 * stages.get("decode", 0) > sum(stages.values())


def _costly(spot: Spot, share: float, excess: float | None) -> Advice:
    text = f"{spot.name} takes {share:.0%} of the loader's time."
    if excess:
        return Advice(
            f"{text} Move it after the resize, where the image has {excess:,.1f} times fewer "
            "pixels. Scale any size of its own, such as a radius, to match."
        )
    return Advice(text)


def _faster_loader(setup: Setup) -> Advice:
    native = "fastload decodes and transforms these images in native threads."
    if setup.library is None:
        return Advice("Give the loader more threads or cores, or resize the images once, ahead.")
    if setup.obstacle and setup.engine:
        return Advice(f"This loader is on the stock path, because {setup.obstacle}.")
    if setup.obstacle:
        return Advice(f"fastload cannot speed this loader up as it is, because {setup.obstacle}.")
    if setup.engine is None and setup.library == "fastai":
        return Advice(native, "dls = fastload.fastai.wrap_dls(dls)")
    if setup.engine is None:
        return Advice(native, "from fastload import DataLoader")
    if not setup.has_cache:
        return _cache(setup)
    return Advice(
        "The images come from a cache already. More cores would help, and so would keeping the "
        "decoded images on the GPU, if they fit.",
        _with_option(setup, "resident", True),
    )


def _cache(setup: Setup) -> Advice:
    if setup.gains_from_a_cache:
        return Advice(
            "The images are much larger than the transform can use. A cache stores them at the "
            "size that it needs, which leaves far less to decode.",
            _with_option(setup, "cache", "cache"),
        )
    return Advice(
        f"A cache with {installation.option('cache_resolution', 256)} leaves less to decode, but "
        "it is lossy. Otherwise only more cores help.",
        _with_option(setup, "cache", "cache"),
    )


def _for_transfer(found: Measurements) -> Iterator[Advice]:
    setup, batch = found.setup, found.batch
    if batch.is_on_gpu:
        yield Advice(
            "Send fewer bytes: deliver smaller images, or keep them on the GPU, if they fit.",
            _with_option(setup, "resident", True) if setup.library else None,
        )
        return
    if setup.library == "torch":
        yield Advice(
            "Let the loader upload each batch on a side stream, while the step before it runs.",
            _with_option(setup, "device", "cuda"),
        )
    if not batch.is_pinned:
        yield Advice(
            "The batch is not in pinned memory, which a fast copy needs.",
            _call(setup, "pin_memory=True") if setup.library else "images = images.pin_memory()",
        )
    yield Advice("Upload the images as uint8, and convert and normalise them on the GPU.")


def _for_step(found: Measurements, cause: Cause) -> Iterator[Advice]:
    if found.step_profile.share_of("activation_stats") >= COSTLY_STATS:
        yield OUR_ACTIVATION_STATS
    if found.setup.has_idle_gpu:
        yield Advice("There is a GPU, and the step does not use it.", 'model.to("cuda")')
    if cause == Cause.DATA_PARALLEL:
        yield Advice(
            "nn.DataParallel copies the model to every GPU in each step, from one process. Start a "
            "process for each GPU with torchrun.",
            "model = nn.parallel.DistributedDataParallel(model, device_ids=[local_rank])",
        )
    if cause == Cause.UNKNOWN_GPU_USE and found.gpu:
        yield Advice(f"The GPU's use is unknown: {found.gpu.nvml_error or 'NVML gave no reading'}.")
    if cause == Cause.LIGHT_STEP:
        samples = found.batch.samples
        yield Advice(
            "Give the GPU more work for each kernel that Python launches.",
            _call(found.setup, f"batch_size={2 * samples}") if samples else None,
        )
        yield Advice(
            "Or launch the kernels as one graph.",
            'model = torch.compile(model, mode="reduce-overhead")',
        )
    if cause in (Cause.SYNCHRONISING, Cause.LIGHT_STEP) and found.gpu:
        for line in [*found.gpu.synchronisations][:1]:
            yield Advice(
                f"Start with {line}. Leave values on the GPU, where .item(), .cpu(), print or an "
                "`if` would fetch them, and upload with non_blocking=True.",
                "total_loss += loss.detach()",
            )
