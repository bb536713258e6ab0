"""Finds Hopper's own mistakes: with work that goes on in the background, and in a cluster.

    clocks.py        what each warp knows to have ended: other warps' accesses, copies and products
    shadow.py        who last touched each piece of shared memory, and which pairs conflict
    check.py         follows the launch, and reports an access that nothing orders
    accumulators.py  a register that is read while `wgmma` may still be writing it
    stalls.py        a wait at an mbarrier whose phase can never end

A warp counts as one here. What its lanes do to each other is for `../races/`.
"""

from gpulib.emulator.checks.background import accumulators, check, stalls

__all__ = ["accumulators", "check", "stalls"]
