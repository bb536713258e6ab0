"""The rules, by the chapters of the PTX ISA manual. Importing a file registers its rules."""

from gpulib.emulator.instructions import (  # noqa: F401
    arithmetic,
    asynchronous,
    atomics,
    barriers,
    bits,
    bulk,
    clusters,
    compare,
    control,
    convert,
    matrix,
    mbarrier,
    moves,
    warp,
    warpgroup,
)
