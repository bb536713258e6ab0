"""Compiling kernels, checking their arguments, and launching them on a GPU or on the emulator.

Start with `kernel.py`. A launch takes these steps:

1. `compiler.py` turns a `Source` into PTX, through the cache on disk.
2. `loading.py` loads that on a back end, and gives a `KernelDescription` for each kernel in it.
3. `arguments.py` checks the Python values and packs them into the kernel's parameter buffer.
4. `launch.start` calls the hooks, and hands the `Launch` to a back end in `backends/`.

An adapter for another library does steps 1 and 3 in that library's way, and shares the rest.
"""
