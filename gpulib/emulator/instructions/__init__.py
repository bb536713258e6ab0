"""The rules, by the chapters of the PTX ISA manual. Importing a file registers its rules."""

from gpulib.emulator.instructions import (  # noqa: F401
    arithmetic,
    asynchronous,
    atomics,
    barriers,
    bits,
    compare,
    control,
    convert,
    matrix,
    moves,
    warp,
)
