"""Running a program while following its launches, whichever library makes them.

Start at `run.py`, which says what goes into a run and what comes back, and `runner.py`, which asks
for one. On the other side, `child.py` starts the program, `process.py` watches each of its
processes, and `watchers.py` follows the launches, through `cupti.py` on a GPU.

Whatever else a run should learn is a `Probe`, each in its own file: `arguments`, `first_nan`,
`ordering`, `poison`, `sampling`, `snapshot` and `tally`. `sources.py` tells them whose kernel a
launch is, and `replay.py` runs what `sampling.py` captured on the emulator.
"""
