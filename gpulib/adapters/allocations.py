"""The live allocations of CuPy and PyTorch, each with the line that made it.

On the emulator the adapters stamp each buffer. On a GPU the libraries' own hooks tell as much, but
they are slow, so only a copy of a program that ran out of memory calls `follow_on_gpu`.
"""

import gc
import sys
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from gpulib.adapters import imports
from gpulib.adapters.hooks import after_import
from gpulib.adapters.memory import SharedBuffer
from gpulib.runtime.lines import Site, is_users, user_site

_HISTORY = 100_000  # PyTorch's latest allocations and frees


class Allocation(NamedTuple):
    address: int
    nbytes: int
    site: Site | None
    time: int  # in microseconds


first_at: dict[Site | None, int] = {}  # the time of each line's first allocation
_cupys: dict[int, Allocation] = {}  # on a GPU, by address
_follows_gpu = False


def stamp(buffer: SharedBuffer) -> None:
    buffer.made = _here_and_now()


def follow_on_gpu() -> None:
    global _follows_gpu
    _follows_gpu = True
    after_import("cupy", _follow_cupy)
    after_import("torch", _follow_pytorch)


def live() -> list[Allocation] | None:
    """None if they have not been followed."""
    if _follows_gpu:
        return [*_cupys.values(), *_pytorchs()]
    if not imports.installed():
        return None
    # Not `isinstance`, which would wake a lazy object.
    buffers = [each for each in gc.get_objects() if issubclass(type(each), SharedBuffer)]
    return [Allocation(b.ptr, b.nbytes, *b.made) for b in buffers if getattr(b, "made", None)]


def _here_and_now() -> tuple[Site | None, int]:
    site, now = user_site(), time.time_ns() // 1000
    first_at.setdefault(site, now)
    return site, now


def _follow_cupy(cupy: Any) -> None:
    class Hook(cupy.cuda.MemoryHook):
        name = "gpulib"

        def malloc_postprocess(self, mem_ptr: int, mem_size: int, **others: Any) -> None:
            if mem_ptr:  # it is called after a failure too
                _cupys[mem_ptr] = Allocation(mem_ptr, mem_size, *_here_and_now())

        def free_postprocess(self, mem_ptr: int, cupys: Any = _cupys, **others: Any) -> None:
            cupys.pop(mem_ptr, None)  # the module's names are gone while Python shuts down

    Hook().__enter__()


def _follow_pytorch(torch: Any) -> None:
    def record() -> None:
        torch.cuda.memory._record_memory_history(
            context="alloc", stacks="python", max_entries=_HISTORY
        )

    torch.cuda._lazy_call(record)  # a program may fork before it opens the GPU


def _pytorchs() -> Iterator[Allocation]:
    torch = sys.modules.get("torch")
    if not (torch and torch.cuda.is_initialized()):
        return
    snapshot, times = torch.cuda.memory._snapshot(), {}
    for event in (event for device in snapshot["device_traces"] for event in device):
        if event["action"] == "alloc":
            times[event["addr"]] = event["time_us"]
            first_at.setdefault(_users_frame(event), event["time_us"])
    for block in (block for segment in snapshot["segments"] for block in segment["blocks"]):
        if block["state"] == "active_allocated":
            address = block["address"]
            yield Allocation(address, block["size"], _users_frame(block), times.get(address, 0))


def _users_frame(record: dict[str, Any]) -> Site | None:
    sites = ((frame["filename"], frame["line"]) for frame in record["frames"])
    return next((site for site in sites if is_users(site[0])), None)
