"""What a reproducer notebook is made of, and what its cells call.

Start at `form`, the notebook's format. `cases` and `values` read its list of parameter sets, and
`parameters` checks them. `magic` is `%%isolate`, `expect` is the check that ends a story, and
`card` draws a fault. Running notebooks is the job of `gpulib.check`.
"""
