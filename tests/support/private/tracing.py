from fastload._runtime import bytecode
from fastload._tracing import iterable, renderer, self_check
from fastload._tracing.arrays import albumentations
