"""`gpulib doctor`: what is wrong with this machine's CUDA set-up, and the cure.

Start at `command.py`, which judges the facts that `probes.py` collects.
"""
