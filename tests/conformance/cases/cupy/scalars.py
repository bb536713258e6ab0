"""Python's and NumPy's scalars as operands, and 0-d arrays as results."""

import cupy as cp

cp.ones(2, "float16") + 1.0
cp.ones(2, "uint8") + 300
