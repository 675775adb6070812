from fastload import _core
from fastload._ir import draws, exactness, operations
from fastload._ir.chance import Library
from fastload._ir.compiled_transform import CompiledTransform
from fastload._ir.lookup_table import LookupTable
from fastload._ir.sources import Sources
