"""Reads PTX. Nothing here runs it.

`parse.py` turns the text into functions and instructions, `lower.py` rewrites those into fewer
forms, and `flow.py` cuts them into basic blocks. `dataflow.py` follows values and pointers back to
their sources. `names.py` demangles C++ symbols.
"""
