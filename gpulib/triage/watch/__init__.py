"""Running a program while following its launches, whichever library makes them.

Start at `runner.py`, which asks for a run, and `run.py`, which says what goes in and comes back.
`child.py` is the other side: the process in which the program runs.
"""
