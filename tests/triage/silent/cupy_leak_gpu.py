"""out_of_memory: a slice keeps its whole array. It says: `history` keeps"""

import cupy

cupy.get_default_memory_pool().set_limit(10 << 20)
history = []
for _ in range(20):
    state = cupy.ones(1 << 17)  # culprit
    history.append(state[:4])  # at fault
    cupy.ones(1 << 18).sum()
