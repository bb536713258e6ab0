"""The two ways to run a project's own code on the emulator: `gpulib run` and `pytest --gpulib`.

Each process of the run appends what its emulator finds to one file: see `reporter.py`. The command
(`program.py`) or the plug-in (`pytest_plugin.py`) reads that file: see `findings.py`.
"""
