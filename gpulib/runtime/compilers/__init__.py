"""The two compilers, and the headers that they read. `runtime/compiler.py` chooses and caches.

`nvrtc.py` compiles source strings, with the stand-ins for the standard headers in `include/`.
`nvcc.py` compiles whole .cu files. `headers.py` finds the files that a source depends on.
"""
