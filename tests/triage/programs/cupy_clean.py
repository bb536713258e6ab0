"""clean"""

import cupy

x = cupy.random.default_rng(0).standard_normal((500, 300), dtype="f4")
streams = [cupy.cuda.Stream() for _ in range(3)]
results = []
for stream in streams:
    with stream:
        results.append(cupy.sort(cupy.tanh(x @ x.T).sum(axis=0)))
cupy.cuda.Device().synchronize()
assert cupy.allclose(results[0], results[2])
