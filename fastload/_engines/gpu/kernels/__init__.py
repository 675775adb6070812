"""One Triton kernel for each kind of pass. Each mirrors its counterpart in csrc/.

All take the same arguments. A program works on one tile of one pass, and a pixel is three floats
on the 0-255 scale. Loops are `while` loops, since the interpreter cannot count to a loaded number.
"""

from triton.runtime import JITFunction

from fastload._engines.gpu.kernels import (
    blur,
    colour,
    erase,
    gather,
    pillow_warp,
    resize,
    statistics,
    warp,
)
from fastload._engines.gpu.passes import PassKind

BY_KIND = {
    PassKind.GATHER: gather.gather,
    PassKind.RESIZE: resize.resize,
    PassKind.WARP: warp.warp,
    PassKind.SURVEY: statistics.survey,
    PassKind.ADJUST: colour.adjust,
    PassKind.BLUR: blur.blur,
    PassKind.ERASE: erase.erase,
    PassKind.PILLOW_WARP: pillow_warp.pillow_warp,
    PassKind.RELIGHT: colour.relight,
}
INTERPRETED = not isinstance(gather.gather, JITFunction)
