"""Sending values to a worker, and bringing back what it made and what it changed.

Start at `pickling.py`. `libraries.py` rebuilds what cloudpickle cannot send, `views.py` keeps
arrays that share memory sharing it, and `changes.py` finds what a cell changed in place.
"""
