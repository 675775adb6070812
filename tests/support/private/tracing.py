from fastload._pipeline.traced import iterable, renderer
from fastload._runtime import bytecode
from fastload._tracing import albumentations, self_check
from fastload._tracing.profile import TraceProfile
