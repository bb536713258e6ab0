"""Many faults in a row in one notebook leave no process, file descriptor or GPU memory behind.

python benchmarks/endurance.py [FAULTS]
"""

import sys

import psutil
from jupyter_client.manager import start_new_kernel

import gpulib

FAULT = """%%isolate outcome
ballast = gpulib.empty(1 << 26, "uint8")
gpulib.Kernel('__global__ void k(int* x) { *x = 1; }', 'k')(1, 1, (None,))"""
SETTLE = "for worker in gpulib.isolation.pool._idle: worker.wait_until_ready()"


def gpu_mebibytes() -> int:
    """Memory in use on the whole card, so other programs' use shows too."""
    if gpulib.backend_name() == "cpu":
        return 0
    import cupy

    free, total = cupy.cuda.runtime.memGetInfo()
    return (total - free) >> 20


def main(faults: int) -> int:
    manager, client = start_new_kernel()
    notebook = psutil.Process(manager.provisioner.pid)

    def run(cell: str) -> None:
        reply = client.execute_interactive(cell, output_hook=lambda _: None, timeout=120)
        assert reply["content"]["status"] == "ok", reply["content"]

    def count_after(times: int) -> dict[str, int]:
        for _ in range(times):
            run(FAULT)
            run("gpulib.expect(outcome, 'illegal_address', kernel='k')")
        run(SETTLE)
        return {
            "processes": len(notebook.children(recursive=True)),
            "file descriptors": notebook.num_fds(),
            "GPU MiB": gpu_mebibytes(),
        }

    try:
        run("import gpulib")
        before, after = count_after(2), count_after(faults)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    print(f"back end: {gpulib.backend_name()}; before and after {faults} faults")
    for name in before:
        print(f"{name:18} {before[name]:6} {after[name]:6}")
    return any(after[name] > before[name] for name in before)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 500))
