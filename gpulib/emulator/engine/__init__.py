"""Runs a kernel in machine code, until something needs Python.

A kernel becomes a table of steps. Each step points at a small compiled function, which works on
all the running threads, a warp to a vector. Kernels share those functions, so a new kernel seldom
has to wait for LLVM.

    machine.py     the threads' state, and what a step can do with it; start here
    control.py     which threads run next
    guesses.py     carries undefined values through the steps
    table.py       builds a table, and runs one
    transfer.py    the steps of a load, a store or an atomic
    reach.py       a simple way to write a check of those
    solo.py        compiles a whole loop for one thread, where few lanes are left in it
"""
