"""The CUDA driver's core dump: it names a fault's kernel, block and line, whoever launched it.

Start at `dump.py`. `reading.py` finds the faulty instruction, and `line_table.py` its source line.
`watching.py` keeps a worker's waits and launch marks exact while dumps are on.

Other libraries' waits cannot be kept exact, so a program runs on past its fault, with garbage.
Dumps are therefore for triage's confined copies, and for workers only with GPULIB_CORE_DUMP=1.
"""
