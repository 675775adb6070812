from fastload._device import cuda, upload
from fastload._device.buffers import BufferPool
from fastload._device.cuda import Cuda
from fastload._device.stream_state import StreamState
from fastload._runtime import cores, memory, seeds
from fastload._runtime.cores import usable_cores
from fastload._runtime.threads import ThreadPools
