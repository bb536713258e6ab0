"""The first NaN: one that is made from operands that were not NaN, and reaches global memory.

Kernels make NaNs and throw them away, and they pass on NaNs that they were given. To tell those
apart, each NaN or infinity that a launch makes gets a tag, a number that says where it was made.
The tag travels beside the value, through registers and memory:

    float e = expf(x);          inf    tag -1: overflowed here
    float p = e / e;            NaN    tag  2: made here, from two operands with the tag -1
    float q = ok ? p : 0;       NaN    tag  2 where `ok` holds; elsewhere 0, with no tag
    out[i] = q;                 a NaN's tag reaches global memory: the fault

    check.py      follows each instruction and access; start here
    alarm.py      in machine code, notices that a tag may be due; until then nothing is followed
    rules.py      the tags of each kind of instruction's results
    step.py       an instruction's operands, and the making of new tags
    tags.py       the tags of registers and of memory
    origins.py    what a tag stands for, and the rule for arithmetic
    products.py   tensor cores
    maths.py      functions such as `logf`
    words.py      the fault's message
"""

from gpulib.emulator.checks.nan.check import FirstNan

__all__ = ["FirstNan"]
