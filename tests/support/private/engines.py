from fastload._engines.cpu import CpuEngine
from fastload._engines.engine import FieldSpec, OutputSpec
from fastload._engines.selection import auto, background, child, choice
from fastload._engines.selection.auto import AutoEngine
from fastload._engines.selection.candidates import Candidates
from fastload._engines.selection.sample import PortableRequest
from fastload._ir.request import Request
from fastload._runtime import pillow
