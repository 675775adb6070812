"""What fastload's table of classes allows a loader or a transform, in levels out of 255."""

from support.private.capture import compile_transform
from support.private.model import exactness


def bound_of_loader(loader):
    """For the samples that it has made so far. 0 if they are exact."""
    found = loader.explain()._exactness
    assert not found.lossy
    return found.levels


def bound_of_transform(transform):
    operations = compile_transform(transform).compiled.operations
    return sum(x.levels for x in exactness.rounded_operations(operations))


def rounded_in_each_sample(loader):
    """Yields each of a traced loader's batches, with the operations that have rounded in it."""
    rounded = loader.explain()._profile.rounded
    for batch in loader:
        yield batch, {*rounded}
        rounded.clear()
