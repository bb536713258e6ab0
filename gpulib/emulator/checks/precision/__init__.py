"""Lost precision: a result in global memory that is far from what exact arithmetic would give.

Beside each float lies its shadow: what must be added to make it exact, and the site of the
instruction that made most of that error. Each operation works out its result's shadow, in machine
code, from those of its operands and from its own rounding:

    half total = 2048;      2048, off by 0
    total += 1;             2048, off by 1: this line's sum
    out[i] = 2 * total;     4096, off by 2: still the line above

Branches, addresses and integers follow the real values. When the launch ends, each array that it
wrote is judged as a whole.

    check.py        the observer; start here
    shadow.py       how a shadow is laid out, in registers and in memory
    sites.py        the instructions that can be blamed, and the experiment that makes some exact
    flow.py         what each instruction does to a shadow, and which registers need one
    registers.py    adds the shadows to each calculation of a kernel
    arithmetic.py   the error of each operation
    products.py     the same for tensor cores
    memory.py       loads, stores and atomics
    losses.py       how much an array has lost, how much it may, and the fault's words
"""

from gpulib.emulator.checks.precision.check import LostPrecision

__all__ = ["LostPrecision"]
