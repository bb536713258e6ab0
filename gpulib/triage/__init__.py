"""`gpulib triage`: from a failing program to its cause, and to a reproducer that holds the bug.

Start at command.py. A triage has three stages, each with a folder:

    watch/    runs the program in a child process, and attributes a fault to a launch
    shrink/   reduces the program to that one launch, or cuts away the statements it can do without
    report/   writes fault.json, report.md, repro.ipynb and repro.py, with secrets masked

A *reproducer* is the code that triage writes. A *replay* is a captured launch, run again.
"""
