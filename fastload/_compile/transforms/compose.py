"""Turns a transform into a CompiledTransform."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from fastload._compile.identity import known_class
from fastload._compile.naming import described
from fastload._compile.transforms.probe import Probe
from fastload._compile.transforms.rules import RULES
from fastload._compile.transforms.rules.arguments import V1, V2, in_both, is_v2
from fastload._compile.transforms.values import is_comparable, settings_of
from fastload._ir import operations as ops
from fastload._ir.chance import Coin, Selection
from fastload._ir.compiled_transform import CompiledTransform, erases_last, every_operation
from fastload._ir.errors import Unsupported
from fastload._runtime import patches

# The steps inside each kind of container.
_SEQUENCES: dict[str, Callable[[Any], Sequence[Any]]] = {
    f"{V1}.Compose": lambda step: step.transforms,
    f"{V2}._container.Compose": lambda step: step.transforms,
    "torch.nn.modules.container.Sequential": list,
}


@dataclass(frozen=True)
class CompiledSteps:
    compiled: CompiledTransform
    image_type: type[Any]  # Later code may tell a tv_tensors.Image from a Tensor.
    names: tuple[str, ...] = field(compare=False)  # Of the steps.


def compile_transform(transform: Any, channels: int = 3) -> CompiledSteps:
    """The compiled transform for all of a transform. Raises Unsupported if there is none."""
    return compile_steps(steps_of(transform), channels)


def compile_steps(steps: Sequence[Any], channels: int = 3) -> CompiledSteps:
    """The compiled transform for steps that take a PIL image to a tensor. Raises Unsupported."""
    if patch := patches.in_images() or patches.in_functions():
        raise Unsupported(f"{patch} is patched.")
    probe = Probe(channels)
    operations: list[ops.Operation] = []
    image_type, channels, levels = probe.state()
    for number, step in enumerate(steps, 1):
        try:
            more = _read(step, probe)
            if erases_last(operations) and {*map(type, every_operation(more))} - {ops.Erase}:
                raise Unsupported("follows an erasure of floats")
            operations += more
            image_type, channels, levels = probe.state()
        except Unsupported as cause:
            subject = f"step {number} of the transform, {described(step)},"
            raise Unsupported(f"{subject} {cause}.") from None
    if probe.is_pillow:
        raise Unsupported("the transform leaves the image as a PIL image. End it with ToTensor().")
    compiled = CompiledTransform(tuple(operations), levels, channels)
    if compiled.generators[0] and torch.get_default_dtype() != torch.float32:
        raise Unsupported(f"the transform draws its random choices in {torch.get_default_dtype()}.")
    return CompiledSteps(compiled, image_type, tuple(map(_name, steps)))


def first_operations(steps: Sequence[Any]) -> list[ops.Operation]:
    """Those of the steps up to the first that is not understood."""
    probe, operations = Probe(3), []
    with contextlib.suppress(Unsupported):
        for step in steps:
            operations += _read(step, probe)
    return operations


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
    probe.is_v2 = name.startswith(V2)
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
    operations = [op for branch in _branches(step, probe) for op in branch]
    return [ops.either(Coin.of_tensor(step.p, inclusive=not is_v2(step)), operations)]


def _random_choice(step: Any, probe: Probe) -> list[ops.Operation]:
    selection = Selection.TORCH_MULTINOMIAL if is_v2(step) else Selection.PYTHON_CHOICES
    return [ops.any_of(selection, _branches(step, probe), weights=step.p)]


def _random_order(step: Any, probe: Probe) -> list[ops.Operation]:
    selection = Selection.TORCH_RANDPERM if is_v2(step) else Selection.PYTHON_SHUFFLE
    return [ops.any_of(selection, _branches(step, probe), len(step.transforms))]


def _name(step: Any) -> str:
    return str(getattr(step, "__name__", type(step).__name__))


_RULES = {
    **RULES,
    **in_both("_container", "RandomApply", _random_apply),
    **in_both("_container", "RandomChoice", _random_choice),
    **in_both("_container", "RandomOrder", _random_order),
}
_KNOWN = _SEQUENCES.keys() | _RULES.keys()
