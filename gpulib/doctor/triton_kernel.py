"""The kernel of Triton's probe. Older Tritons find `tl` only among a module's globals."""

import triton
import triton.language as tl


@triton.jit
def square(x: tl.tensor) -> None:
    i = tl.arange(0, 64)
    tl.store(x + i, tl.load(x + i) * i)
