from fastload._compile import workers
from fastload._compile.datasets.leaves import array_records
from fastload._compile.transforms.compose import compile_transform
from fastload._compile.transforms.guard import TransformGuard
from fastload._ir.errors import Unsupported
