"""nan in `div`: an earlier NaN is made on purpose, and masked."""

import cupy

x = cupy.arange(-3, 5, dtype="f4")
logs = cupy.where(x > 0, cupy.log(x), 0)
shares = logs / (x + 3)  # culprit
assert cupy.isfinite(shares.sum())
