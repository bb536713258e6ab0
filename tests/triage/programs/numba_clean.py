"""clean"""

import numpy as np
from numba import cuda


@cuda.jit
def histogram(counts, x):
    i = cuda.grid(1)
    if i < x.size:
        cuda.atomic.add(counts, x[i] % counts.size, 1)


counts = np.zeros(7, "i4")
histogram[8, 128](counts, np.arange(700, dtype="i4"))
assert (counts == 100).all()
