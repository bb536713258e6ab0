"""One captured launch: its kernel, its parameters and the memory that they reach.

launch.py   what a capture holds, and taking one; start here
memory.py   finding and reading allocations, on a GPU or on the emulator
placing.py  making the same launch over new memory, on another back end
replay.py   replaying a GPU's launches on the emulator, within a time limit
stored.py   capture.npz, the data that lies beside a reproducer
"""
