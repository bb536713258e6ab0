"""How soon a notebook is back at work after a fault, beside a Jupyter restart.

python benchmarks/recovery.py
"""

import statistics
import sys
import time

from jupyter_client.manager import start_new_kernel

import gpulib

ROUNDS = 3
WORK = "assert (gpulib.ones(1024, 'float32') + 1).get()[0] == 2"
FAULT = "gpulib.Kernel('__global__ void k(int* x) { *x = 1; }', 'k')(1, 1, (None,))"
WARM = "for worker in gpulib.isolation.pool._idle: worker.wait_until_ready()"


def main() -> int:
    manager, client = start_new_kernel()

    def run(cell: str) -> float:
        start = time.perf_counter()
        reply = client.execute_interactive(cell, output_hook=lambda _: None, timeout=120)
        seconds = time.perf_counter() - start
        assert reply["content"]["status"] == "ok", reply["content"]
        return seconds

    try:
        run(f"import gpulib\n{WORK}")  # fills the kernel cache, for both sides
        restarts = []
        for _ in range(ROUNDS):
            start = time.perf_counter()
            manager.restart_kernel(now=True)
            client.wait_for_ready(60)
            run(f"import gpulib\n{WORK}")
            restarts.append(time.perf_counter() - start)
        faults, recoveries = [], []
        run("%%isolate\npass")
        for _ in range(ROUNDS):
            run(WARM)
            faults.append(run(f"%%isolate outcome\n{FAULT}"))
            recoveries.append(run(f"%%isolate after\n{WORK}"))
            run("gpulib.expect(outcome, 'illegal_address'); gpulib.expect(after, None)")
        run(WARM)
        empty = [run("%%isolate\npass") for _ in range(50)]
        plain = [run("pass") for _ in range(50)]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)

    print(f"back end: {gpulib.backend_name()}; medians, as the Jupyter client sees them")
    rows = {
        "Jupyter restart to first result": restarts,
        "the isolated cell that faults": faults,
        "next isolated cell to first result": recoveries,
        "an empty isolated cell": empty,
        "an empty plain cell": plain,
    }
    for name, times in rows.items():
        print(f"{name:36} {statistics.median(times) * 1e3:8.1f} ms")
    ratio = statistics.median(restarts) / statistics.median(recoveries)
    print(f"recovery is {ratio:.0f} times sooner than a restart (target: 20)")
    return 0 if ratio >= 20 and statistics.median(empty) < 0.020 else 1


if __name__ == "__main__":
    sys.exit(main())
