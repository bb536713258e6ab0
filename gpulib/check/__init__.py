"""Running a notebook's cases: here, on a cluster, from the JupyterLab panel, or in a bisection.

Start at `runner.run_case`, which runs one case through papermill in a kernel from `kernel`.
`command` is `gpulib check`, with its files in `outputs` and `report`.
"""
