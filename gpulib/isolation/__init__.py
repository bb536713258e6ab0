"""Running code in a child process, so that a GPU fault or a crash loses nothing.

Start at `isolate.py`. It takes a worker from `pool.py`, and `worker.py` runs the job there: a
function call or a notebook's cell, both in `jobs.py`. Values travel through `transfer/`.

Workers and triage's runs share one supervisor of child processes: `supervisor.py` is the parent's
side of it, and `supervised.py` the child's.
"""
