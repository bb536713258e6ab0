"""Runs PTX as machine code, a warp at a time, and checks what hardware lets pass.

Start at `device.py`, through which the runtime loads and launches kernels. From there:

    ptx/            text to functions, basic blocks and source lines; other layers use it too
    gpus.py         the GPUs that it can be
    module.py       a module's variables and kernels; program.py is one function
    assemble.py     each instruction to steps, by the rules in instructions/, which use code.py
    engine/         runs the steps; native/ turns their Python into machine code
    scheduler.py    runs the grid, a batch of blocks at a time
    batch.py        a batch as Python sees it; group.py is its threads that are at one place
    access.py       loads and stores, on the allocations of memory.py
    background.py   the same for TMA and wgmma; tensor_map.py is what TMA is told of an array
    observer.py     what a check or a trace can watch; the checks themselves are in checks/
    rerun.py        runs a launch again from its debug build, for debugger/ and the barrier check
    debugger/       a thread's source variables, for a fault or a trace
"""

from gpulib.emulator.device import Device, KernelFault
from gpulib.emulator.module import PtxModule
from gpulib.emulator.observer import Observer
from gpulib.emulator.run import Argument

__all__ = ["Argument", "Device", "KernelFault", "Observer", "PtxModule"]
