"""The two places where a kernel can run. Start with `protocol.py`, which says what each must do.

`cpu.py` drives the emulator. `cuda.py` drives a GPU through CuPy, with `marks.py` to tell which
launch faulted and `guard.py` to make an overrun fault at once.
"""
