"""illegal_address in `neighbour`: the line lies in the operation's text."""

import cupy

OPERATION = """
float here = x[i];
y = x[i + 4] - here;  // at fault
"""
neighbour = cupy.ElementwiseKernel("raw float32 x", "float32 y", OPERATION, "neighbour")
x = cupy.ones(100, "f4")
print(neighbour(x, cupy.empty_like(x)).sum())  # culprit
