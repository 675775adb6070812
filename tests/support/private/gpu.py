from fastload._engines.gpu import batches, dali, dali_graph, dali_runner, launcher
from fastload._engines.gpu.dali_graph import Graph
from fastload._engines.gpu.dali_runner import Runner
from fastload._engines.gpu.decoders import jpeg, nvjpeg, resident
from fastload._engines.gpu.decoders.cpu import CpuDecoder
from fastload._engines.gpu.engine import GpuEngine
from fastload._engines.gpu.fields import GpuField, before_conversion
from fastload._engines.gpu.host import Host
from fastload._engines.gpu.passes import PassKind
from fastload._engines.gpu.renderer import GpuRenderer
