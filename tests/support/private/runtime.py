from fastload._device import cuda, forking, upload
from fastload._device.buffers import BufferPool
from fastload._device.conversion import conversion_to
from fastload._device.cuda import Cuda
from fastload._runtime import cores, memory, seeds
from fastload._runtime.cores import usable_cores
from fastload._runtime.threads import ThreadPools
