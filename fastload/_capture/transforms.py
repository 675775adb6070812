"""Turns a transform into a Recipe."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from fastload._capture.identity import Unsupported, known_class
from fastload._capture.probe import Probe
from fastload._capture.torchvision_rules import CONTAINERS, RULES
from fastload._recipe.operations import Operation
from fastload._recipe.recipe import Recipe


@dataclass(frozen=True)
class CapturedTransform:
    recipe: Recipe
    tensor_type: type[torch.Tensor]  # A collate_fn may tell a tv_tensors.Image from a Tensor.
    names: tuple[str, ...] = field(compare=False)


def capture_transform(transform: Any, channels: int = 3) -> CapturedTransform:
    """Raises Unsupported."""
    steps = [] if transform is None else list(_flatten(transform))
    probe = Probe(channels)
    operations: list[Operation] = []
    levels = None
    for number, step in enumerate(steps, start=1):
        try:
            operations += _read(step, probe)
            levels = probe.levels()
        except Unsupported as cause:
            raise Unsupported(
                f"step {number} of the transform, {_name(step)}, {cause}. To speed up the other "
                "steps, take it out or apply it to the batch in the training loop."
            ) from None
    if probe.is_pillow:
        raise Unsupported("the transform leaves the image as a PIL image. End it with ToTensor().")
    recipe = Recipe(tuple(operations), levels, probe.channels)
    return CapturedTransform(recipe, type(probe.image), tuple(_name(step) for step in steps))


def _flatten(transform: Any) -> Iterator[Any]:
    container = known_class(transform, CONTAINERS)
    if container is None:
        yield transform
        return
    for step in CONTAINERS[container](transform):
        yield from _flatten(step)


def _read(step: Any, probe: Probe) -> list[Operation]:
    name = known_class(step, RULES)
    if name is None:
        raise Unsupported("is not one that fastload can run")
    try:
        return RULES[name](step, probe)
    except (AttributeError, TypeError, ValueError, RuntimeError) as error:
        raise Unsupported(f"has settings that cannot be read ({error})") from None


def _name(step: Any) -> str:
    return str(getattr(step, "__name__", type(step).__name__))
