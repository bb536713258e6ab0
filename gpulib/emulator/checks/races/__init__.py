"""Finds two threads that touch the same memory, one of them writing, with nothing to order them.

The emulator runs threads in lock step, which hides most races from the result. So these checks do
not look at results. They remember who last touched each piece of memory and when, and ask whether
anything that the program did since then puts that access before the present one:

    time 0   thread 5 writes x[3]
    time 1   __syncthreads()             thread 9 of that block may now read x[3]
    time 2   thread 0: __threadfence()
             thread 0: flag = 1          and so may another block, once it has seen the flag

    check.py         the check: which accesses it follows, and what it makes of a suspect pair
    shadow.py        remembers the accesses
    comparing.py     in machine code, holds each access against those and records it
    screening.py     spares most accesses to shared memory that
    kinds.py         which kinds of access can race
    block_order.py   what barriers and the syncs of a warp order
    flags.py         what fences and flags order, with handover.py, fences.py and knowledge.py
"""

from gpulib.emulator.checks.races import check, flags

__all__ = ["check", "flags"]
