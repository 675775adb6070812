"""A waiting batch's bytes become exactly the values of its lookup table."""

import pytest
import torch

from support.common import MEAN, STD
from support.private.model import LookupTable
from support.private.runtime import conversion_to

RAMP = torch.arange(256.0).expand(3, 256)
NORMALIZED = (RAMP / 255 - torch.tensor(MEAN)[:, None]) / torch.tensor(STD)[:, None]
TABLES = {
    "normalized": LookupTable.of(NORMALIZED, MEAN, STD),
    "half": LookupTable.of(NORMALIZED, MEAN, STD).to(torch.float16),
    "multiplied": LookupTable.of(RAMP * (1 / 255)),
    "a curve": LookupTable.guessing_normalize(RAMP.sqrt()),
    "labels": LookupTable.guessing_normalize((RAMP // 50).long()),
    "unscaled": LookupTable.unscaled(torch.int64),
}


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_it_gives_the_tables_values_in_the_same_layout(name, channels, layout):
    table, generator = TABLES[name], torch.Generator().manual_seed(0)
    images = torch.randint(256, (7, channels, 30, 20), dtype=torch.uint8, generator=generator)
    images = images.contiguous(memory_format=layout)
    converted = conversion_to(table.dtype, table).on_host(images)
    expected = table.values()[torch.arange(channels).view(-1, 1, 1), images.long()]
    assert torch.equal(converted, expected)
    assert (converted.dtype, converted.stride()) == (table.dtype, images.stride())


def test_the_usual_normalization_needs_no_indices():
    assert conversion_to(torch.float32, TABLES["normalized"]).constants.numel() == 9
