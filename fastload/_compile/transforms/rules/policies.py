"""The rules for AutoAugment, RandAugment and TrivialAugmentWide, from the step's own tables."""

import functools
import math
from typing import Any

import torch

from fastload._compile.transforms.probe import Probe
from fastload._compile.transforms.rules.arguments import V2, Rule, formula_of, is_v2, sampling_of
from fastload._compile.transforms.rules.augmentations import adjusting
from fastload._ir import operations as ops
from fastload._ir.chance import Amount, BinShift, Coin, Selection
from fastload._ir.errors import Unsupported
from fastload._ir.operations import Adjustment

_FACTORS = {
    "Brightness": Adjustment.BRIGHTNESS,
    "Color": Adjustment.SATURATION,
    "Contrast": Adjustment.CONTRAST,
    "Sharpness": Adjustment.SHARPNESS,
}
_OTHERS = ("Posterize", "Solarize", "AutoContrast", "Equalize", "Invert")
_SHARE_OF_SIDE = 150.0 / 331.0  # The largest translation, where that depends on the image.
Operations = list[ops.Operation]


class _Space:
    """A policy's operations, with their magnitudes for an image whose sides are 1."""

    def __init__(self, step: Any, bins: int, probe: Probe, relative: bool = True) -> None:
        self._step, self._bins, self._probe, self._relative = step, bins, probe, relative
        if is_v2(step):
            table = {
                x: (row(bins, 1, 1), signed)
                for x, (row, signed) in step._AUGMENTATION_SPACE.items()
            }
        else:
            table = step._augmentation_space(bins, *([(1, 1)] if relative else []))
        self.magnitudes: dict[str, list[float]] = {
            name: [] if row is None or not row.ndim else [*map(float, row.tolist())]
            for name, (row, _) in table.items()
        }
        self._signed = {name for name, (_, signed) in table.items() if signed}

    @functools.cached_property
    def _sampling(self) -> ops.Sampling:
        return sampling_of(self._step, self._probe)

    def with_signs(self, name: str, index: int | None) -> tuple[Operations, Operations]:
        """The operation with this magnitude negated, if it has a sign, and as it is."""
        negated = self._operation(name, index, -1 if name in self._signed else 1)
        return negated, self._operation(name, index, 1) if name in self._signed else negated

    def with_random_sign(self, name: str, index: int | None) -> Operations:
        negated, plain = self.with_signs(name, index)
        if name not in self._signed:
            return plain
        if is_v2(self._step):
            return [ops.either(Coin.of_tensor(0.5, inclusive=True), negated, plain)]
        return [ops.any_of(Selection.TORCH_RANDINT, [plain, negated])]

    def _operation(self, name: str, index: int | None, sign: int) -> Operations:
        row, v2 = self.magnitudes[name], is_v2(self._step)
        value = sign * row[index] if row and index is not None else 0.0
        if name == "Identity":
            return []
        if name in _FACTORS:
            return adjusting(_FACTORS[name], 1 + value, self._probe)
        if name in _OTHERS:
            amount = 255 * value if name == "Solarize" and v2 else value
            return adjusting(Adjustment[name.upper()], amount, self._probe)
        if name == "Rotate":
            return [ops.Affine(self._sampling, ops.MatrixFormula.ROTATION, value)]
        given: Any
        if name in ("ShearX", "ShearY"):
            given = {f"shear_{name[-1].lower()}": math.degrees(math.atan(value)), "centre": (0, 0)}
        elif name in ("TranslateX", "TranslateY"):
            given = {f"shift_{name[-1].lower()}": self._shift(row, index or 0, sign)}
        else:
            raise Unsupported(f"has the operation {name}")
        return [ops.Affine(self._sampling, formula_of(self._step), **given)]

    def _shift(self, row: list[float], index: int, sign: int) -> Amount:
        if not self._relative:
            return float(int(sign * row[index]))
        if row != torch.linspace(0.0, _SHARE_OF_SIDE, self._bins, device="cpu").tolist():
            raise Unsupported("has translations of its own")
        return BinShift(_SHARE_OF_SIDE, range(self._bins)[index], self._bins, sign)


def _auto_augment(step: Any, probe: Probe) -> Operations:
    space, v2 = _Space(step, 10, probe), is_v2(step)

    def sometimes(name: str, probability: float, index: int | None) -> ops.Choice:
        coin = Coin.of_tensor(probability, inclusive=True)
        if v2:
            return ops.either(coin, space.with_random_sign(name, index))
        return ops.either(coin, *space.with_signs(name, index))

    branches = [[sometimes(*x) for x in row] for row in (step._policies if v2 else step.policies)]
    if not v2 and any(len(branch) > 2 for branch in branches):
        raise Unsupported("has a policy of more than two operations")
    return [ops.any_of(Selection.TORCH_RANDINT if v2 else Selection.AUTO_AUGMENT, branches)]


def _rand_augment(step: Any, probe: Probe) -> Operations:
    space = _Space(step, step.num_magnitude_bins, probe)
    branches = [space.with_random_sign(name, step.magnitude) for name in space.magnitudes]
    return [ops.any_of(Selection.TORCH_RANDINT, branches, step.num_ops)]


def _trivial_augment(step: Any, probe: Probe) -> Operations:
    space, branches = _Space(step, step.num_magnitude_bins, probe, relative=False), []
    for name, row in space.magnitudes.items():
        bins = [space.with_random_sign(name, index) for index in range(len(row) or 1)]
        branches.append([ops.any_of(Selection.TORCH_RANDINT, bins)] if row else bins[0])
    return [ops.any_of(Selection.TORCH_RANDINT, branches)]


RULES: dict[str, Rule] = {
    f"{module}.{name}": rule
    for module in ("torchvision.transforms.autoaugment", f"{V2}._auto_augment")
    for name, rule in [
        ("AutoAugment", _auto_augment),
        ("RandAugment", _rand_augment),
        ("TrivialAugmentWide", _trivial_augment),
    ]
}
