"""Running a program while following its launches, whichever library makes them.

`gpulib run`, `pytest --gpulib`, `run_script` and triage all stand on this. A run writes a journal,
and all that they say is read from that.

    journal.py, entries.py   what a run writes; start here
    runner.py                asks for a run, and gives its journal
    keeper.py                the process that starts the program, and ends all that it started
    process.py               watches each of the program's processes from the inside
    emulator.py, gpu.py      follow the launches. On a GPU that is through `cupti.py`
    launches.py, sources.py  a launch as a `Probe` sees it: what else a run should learn is a probe
    confinement.py           keeps a copy of a program from changing anything

    command.py, pytest_plugin.py, script.py   three ways in; `summary.py` has their verdict
"""
