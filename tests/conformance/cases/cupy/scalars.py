"""Python's and NumPy's scalars as operands, and 0-d arrays as results."""

import math
import operator

import cupy as cp
import numpy as np

cp.ones(2, "float16") + 1.0
cp.ones(2, "uint8") + 300
cp.ones(2, "uint8") - 2
cp.ones(2, "uint8") + -1
cp.ones(2, "uint8") < 300
cp.ones(2, "uint8") == -1
cp.ones(2, "int8") / 1000
cp.ones(2, "int32") * 0.5
cp.ones(2, "int32") + 2**40
cp.ones(2, "int64") + 2**70
cp.ones(2, "float32") * np.float64(2)
cp.ones(2, "float32") * np.int64(2)
cp.ones(2, "float32") * 1j
cp.ones(2, "float32") * 1e300
cp.ones(2, "float32") * cp.array(2.0)
cp.ones(2, "bool") + 1
cp.ones(2, "bool") * 0.5
np.float32(2) * cp.ones(2, "float16")
np.float64(2) < cp.ones(2, "float32")
2 ** cp.arange(3, dtype="int32")
cp.arange(3, dtype="int32") ** -1
cp.arange(3, dtype="int32") ** 0.5
cp.ones(2, "bool") ** 2
cp.add(1, 2)
cp.add(1, 2.5)
cp.sqrt(4)
cp.sqrt(np.float32(4))
cp.maximum(cp.arange(3, dtype="float32"), 1)
cp.where(cp.array([True, False]), 1, 0)
cp.where(cp.array([True, False]), cp.ones(2, "float32"), 0.5)
cp.clip(cp.arange(4, dtype="uint8"), -1, 2)
cp.clip(cp.arange(4, dtype="int32"), 0.5, 2.5)
cp.clip(cp.arange(4, dtype="float32"), None, 2)
cp.arange(3)[1]
cp.arange(3).sum()
cp.arange(3).sum().item()
cp.arange(3).item(1)
cp.ones((1, 1)).item()
int(cp.array(2.7))
float(cp.ones(2))
bool(cp.ones(2))
bool(cp.ones(0))
complex(cp.array(2))
operator.index(cp.array(2))
list(range(cp.array(2)))
[1, 2, 3][cp.array(1)]
round(cp.array(2.5))
math.sqrt(cp.array(4.0))
math.floor(cp.array(4.5))
hash(cp.array(1))
len(cp.array(1))
list(cp.array(1))
f"{cp.array(2.5):.2f}"
str(cp.arange(3.0))
repr(cp.arange(3, dtype="float32"))
isinstance(cp.arange(3).max(), np.integer)
cp.isscalar(cp.array(1))
2 in cp.arange(3)
cp.ones(2) == None  # noqa: E711
cp.ones(2) == "one"
cp.zeros(cp.array(2))
cp.zeros((cp.array(2), 2))
cp.zeros(2.0)
cp.arange(cp.array(3))
cp.arange(6).reshape(cp.array(2), -1)
cp.linspace(0, cp.array(1.0), 3)
cp.full(2, cp.array(1.5))
cp.full(2, 1.5, "int32")
cp.full(2, 300, "uint8")
cp.full(2, True)
cp.roll(cp.arange(4), cp.array(1))
cp.float32(2.5)
cp.float32(cp.array(2.5))
cp.int32(cp.arange(2))
divmod(cp.arange(-2, 3), 2)
