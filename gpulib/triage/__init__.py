"""`gpulib triage`: from a failing program to its cause, and to a reproducer that holds the bug.

Start at command.py. The program runs once in its own folder, and runs.py makes any later run as a
copy. Each run gives a journal: see `gpulib.watch`.

    probes/   what a run of triage's writes to its journal, beyond what every run does
    causes/   each reads journals, and may name the cause
    shrink/   reduces the program to one launch, or cuts away the statements it can do without
    report/   writes fault.json, report.md, repro.ipynb and repro.py, with secrets masked

A *reproducer* is the code that triage writes. A *replay* is a captured launch, run again.
"""
