"""Turns a transform into a Recipe."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from fastload._capture import patches
from fastload._capture.identity import Unsupported, known_class
from fastload._capture.naming import described
from fastload._capture.transforms.probe import Probe
from fastload._capture.transforms.rules import RULES
from fastload._capture.transforms.rules.arguments import V1, V2, in_both
from fastload._capture.transforms.values import is_comparable, settings_of
from fastload._model import operations as ops
from fastload._model.recipe import Recipe, every_operation

# The steps inside each kind of container.
_SEQUENCES: dict[str, Callable[[Any], Sequence[Any]]] = {
    f"{V1}.Compose": lambda step: step.transforms,
    f"{V2}._container.Compose": lambda step: step.transforms,
    "torch.nn.modules.container.Sequential": list,
}
FIXED_STEPS = {
    *("Resize", "CenterCrop", "CenterCropOrPad", "Pad", "Grayscale", "ImageClassification"),
    *("ToTensor", "PILToTensor", "MaybeToTensor", "MaybePILToTensor", "ToImage", "ToPureTensor"),
    *("ToDtype", "ConvertImageDtype", "Normalize", "RGB", "Identity"),
}


@dataclass(frozen=True)
class CapturedTransform:
    recipe: Recipe
    image_type: type[Any]  # Later code may tell a tv_tensors.Image from a Tensor.
    names: tuple[str, ...] = field(compare=False)  # Of the steps that the recipe stands for.
    obstacle: str = ""  # Why the step after those is not understood, if there is one.


def capture_transform(transform: Any, channels: int = 3) -> CapturedTransform:
    """The recipe for all of a transform. Raises Unsupported if there is none."""
    captured = capture_start(steps_of(transform), channels)
    if captured.obstacle:
        raise Unsupported(f"{captured.obstacle}.")
    return captured


def capture_start(steps: Sequence[Any], channels: int = 3) -> CapturedTransform:
    """The recipe for as many steps as are understood. Raises Unsupported if that saves no time."""
    if patch := patches.in_images() or patches.in_functions():
        raise Unsupported(f"{patch} is patched.")
    probe, obstacle = Probe(channels), ""
    operations: list[ops.Operation] = []
    image_type, channels, levels = probe.state()
    is_pillow, understood = True, 0
    for step in steps:
        try:
            found = _read(step, probe)
            image_type, channels, levels = probe.state()
        except Unsupported as cause:
            obstacle = f"step {understood + 1} of the transform, {described(step)}, {cause}"
            break
        operations += found
        is_pillow, understood = probe.is_pillow, understood + 1
    if is_pillow and not obstacle:
        raise Unsupported("the transform leaves the image as a PIL image. End it with ToTensor().")
    if is_pillow and all(isinstance(op, ops.RandomFlip) for op in every_operation(operations)):
        raise Unsupported(f"{obstacle}.")
    recipe = Recipe(tuple(operations), levels, channels)
    return CapturedTransform(recipe, image_type, tuple(map(_name, steps[:understood])), obstacle)


def draws_nothing(step: Any) -> bool:
    """Whether it is a known step that leaves the random generators alone."""
    return (known_class(step, _RULES) or "").rpartition(".")[2] in FIXED_STEPS


def is_transform(thing: Any) -> bool:
    return known_class(thing, _KNOWN) is not None


def steps_of(transform: Any) -> list[Any]:
    return [] if transform is None else list(_flatten(transform))


def _flatten(transform: Any) -> Iterator[Any]:
    container = known_class(transform, _SEQUENCES)
    if container is None or _opaque_setting(transform):
        yield transform
        return
    for step in _SEQUENCES[container](transform):
        yield from _flatten(step)


def _opaque_setting(step: Any) -> str | None:
    return next((name for name, x in settings_of(step).items() if not is_comparable(x)), None)


def _read(step: Any, probe: Probe) -> list[ops.Operation]:
    name = known_class(step, _RULES)
    if name is None:
        raise Unsupported("is not one that fastload can run")
    try:
        operations = _RULES[name](step, probe)
    except (AttributeError, TypeError, ValueError, LookupError, RuntimeError) as error:
        raise Unsupported(f"has settings that cannot be read ({error})") from None
    if setting := _opaque_setting(step):
        raise Unsupported(f"has a setting, {setting}, in which a change could not be noticed")
    return operations


def _branches(step: Any, probe: Probe) -> list[list[ops.Operation]]:
    """Those of a container that runs its transforms by chance, so none may convert the image."""
    before, branches = probe.state(), []
    for transform in step.transforms:
        branch: list[ops.Operation] = []
        for inner in _flatten(transform):
            try:
                branch += _read(inner, probe)
                if probe.state() != before:
                    raise Unsupported("changes the image's type or scale")
            except Unsupported as cause:
                raise Unsupported(f"holds {described(inner)}, which {cause}") from None
        branches.append(branch)
    return branches


def _random_apply(step: Any, probe: Probe) -> list[ops.Operation]:
    return ops.sometimes(step.p, [op for branch in _branches(step, probe) for op in branch])


def _random_choice(step: Any, probe: Probe) -> list[ops.Operation]:
    return ops.any_of(_branches(step, probe), step.p)


def _random_order(step: Any, probe: Probe) -> list[ops.Operation]:
    return ops.any_of(_branches(step, probe), count=len(step.transforms), repeats=False)


def _name(step: Any) -> str:
    return str(getattr(step, "__name__", type(step).__name__))


_RULES = {
    **RULES,
    **in_both("_container", "RandomApply", _random_apply),
    **in_both("_container", "RandomChoice", _random_choice),
    **in_both("_container", "RandomOrder", _random_order),
}
_KNOWN = _SEQUENCES.keys() | _RULES.keys()
