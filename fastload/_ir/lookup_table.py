"""All the conversions and normalisations of a transform, as one function of a pixel's level."""

from dataclasses import dataclass, field, replace

import torch

from fastload._ir.operations import Triple

LEVELS = bytes(range(256)) * 3  # The table that changes nothing.


@dataclass(frozen=True)
class LookupTable:
    dtype: torch.dtype
    table: bytes = field(repr=False)  # 3 x 256 values, exactly as the user's transform gives them.
    # The line through the table, for a GPU and for levels that are not whole numbers.
    scale: Triple
    bias: Triple
    # The last Normalize. If that explains the table, the CPU computes instead of looking up.
    mean: Triple = (0.0, 0.0, 0.0)
    deviation: Triple = (1.0, 1.0, 1.0)
    is_line: bool = True  # Unless it has been through a threshold, or holds labels of its own.

    @classmethod
    def of(
        cls, values: torch.Tensor, mean: Triple = (0.0,) * 3, deviation: Triple = (1.0,) * 3
    ) -> "LookupTable":
        """From the 3 x 256 floating-point values that the levels become."""
        centred = torch.arange(256, dtype=torch.float64, device="cpu") - 127.5
        exact = values.double()
        scale = (exact * centred).sum(dim=1) / centred.square().sum()
        bias = exact.mean(dim=1) - scale * 127.5
        line = tuple(scale.tolist()), tuple(bias.tolist())
        return cls(values.dtype, _as_bytes(values), *line, mean, deviation)

    @classmethod
    def guessing_normalize(cls, values: torch.Tensor) -> "LookupTable":
        """From values of any type, which the user's own arithmetic has given."""
        table, exact = cls.of(values), values.double()
        scale, bias = (exact.new_tensor(x)[:, None] for x in (table.scale, table.bias))
        if not values.is_floating_point():
            is_unscaled = bool((exact == exact.new_tensor(range(256))).all())
            return replace(table, scale=(1.0,) * 3, bias=(0.0,) * 3, is_line=is_unscaled)
        error = (exact - exact.new_tensor(range(256)) * scale - bias).abs().max()
        if not error <= 4 * max(torch.finfo(values.dtype).eps, 1e-7) * exact.abs().max():
            return replace(table, scale=(1.0,) * 3, bias=(0.0,) * 3, is_line=False)
        mean, deviation = (
            tuple(round(x, 6) for x in (each / (255 * scale)).flatten().tolist())
            for each in (-bias, 1)
        )
        return replace(table, mean=mean, deviation=deviation)

    @classmethod
    def unscaled(cls, dtype: torch.dtype) -> "LookupTable":
        return cls.of(torch.arange(256, device="cpu").to(dtype).expand(3, 256))

    def to(self, dtype: torch.dtype) -> "LookupTable":
        if dtype == self.dtype:
            return self
        return replace(self, dtype=dtype, table=_as_bytes(self.values().to(dtype)))

    def values(self) -> torch.Tensor:
        return torch.frombuffer(bytearray(self.table), dtype=self.dtype).view(3, 256)


def _as_bytes(values: torch.Tensor) -> bytes:
    return values.contiguous().view(torch.uint8).numpy().tobytes()
