from fastload import _core
from fastload._runtime import jpeg_index, pillow
