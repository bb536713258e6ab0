"""Finds two threads that touch the same memory, one of them writing, with nothing to order them.

The emulator runs threads in lock step, which hides most races from the result. So these checks do
not look at results. They remember who last touched each piece of memory and when, and ask whether
anything that the program did since then puts that access before the present one:

    time 0   thread 5 writes x[3]
    time 1   __syncthreads()             thread 9 of that block may now read x[3]
    time 2   thread 0: __threadfence()
             thread 0: flag = 1          and so may another block, once it has seen the flag

`block_order.py` knows what barriers order, and `handover.py` what fences and flags do, with
`fences.py` and `knowledge.py`.
`shared_memory.py` and `global_memory.py` remember the accesses. `kinds.py` says which can race.
"""

from gpulib.emulator.checks.races import global_memory, shared_memory

__all__ = ["global_memory", "shared_memory"]
