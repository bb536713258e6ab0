"""The GPUs that the emulator can be. All that differs between them is in this table.

The figures are NVIDIA's: the table of compute capabilities in the CUDA programming guide, and each
card's data sheet.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass

from gpulib.faults import BackendError

VARIABLE, DEFAULT = "GPULIB_GPU", "a100"
KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

# These are the same on all of them.
REGISTERS = 65536  # of a multiprocessor, and the most for a block
MOST_REGISTERS = 255  # of a thread
SHARED_WITHOUT_OPT_IN = 48 * KIB
CONSTANT_BYTES = 64 * KIB


@dataclass(frozen=True)
class Gpu:
    name: str  # as `--gpu` takes it
    title: str  # as a sentence has it
    capability: int  # 80 for compute capability 8.0
    multiprocessors: int
    threads_each: int  # "each" is what one multiprocessor holds
    blocks_each: int
    shared_each: int
    shared_reserved: int  # for the system, in each block
    shared_unit: int  # a block's shared memory is handed out in multiples of this
    memory: int
    l2_bytes: int
    clock: int  # in MHz
    memory_clock: int
    memory_bus: int  # in bits

    @property
    def compute_capability(self) -> tuple[int, int]:
        return divmod(self.capability, 10)

    @property
    def arch(self) -> str:
        """The compilers' target."""
        return f"compute_{self.capability}"

    @property
    def shared_limit(self) -> int:
        """The bytes that a block may opt in to."""
        return self.shared_each - self.shared_reserved

    def blocks_that_fit(self, threads: int, shared: int, registers: int | None) -> int:
        """On one multiprocessor at once, given a block's threads and bytes, and a thread's."""
        warps = min(self.threads_each // 32, warps_that_fit(registers or 1))
        shared = _round_up(shared + self.shared_reserved, self.shared_unit)
        by_threads = warps // (_round_up(threads, 32) // 32)
        return min(self.blocks_each, by_threads, self.shared_each // max(shared, 1))

    def room(self, threads: int, shared: int, registers: int | None) -> int:
        """The blocks that fit on the whole GPU at once."""
        return self.multiprocessors * self.blocks_that_fit(threads, shared, registers)


# fmt: off
GPUS = {gpu.name: gpu for gpu in (
    #                              ---------- a multiprocessor ----------
    #                          cc  count threads blocks  shared  reserved unit
    Gpu("t4", "a T4",          75,   40,   1024,   16,  64 * KIB,    0,   256,
        memory=16 * GIB, l2_bytes=4 * MIB, clock=1590, memory_clock=5001, memory_bus=256),
    Gpu("a100", "an A100",     80,  108,   2048,   32, 164 * KIB, 1024,   128,
        memory=80 * GIB, l2_bytes=40 * MIB, clock=1410, memory_clock=1593, memory_bus=5120),
    Gpu("rtx4090", "an RTX 4090", 89, 128, 1536,   24, 100 * KIB, 1024,   128,
        memory=24 * GIB, l2_bytes=72 * MIB, clock=2520, memory_clock=10501, memory_bus=384),
    Gpu("h100", "an H100",     90,  132,   2048,   32, 228 * KIB, 1024,   128,
        memory=80 * GIB, l2_bytes=50 * MIB, clock=1980, memory_clock=2619, memory_bus=5120),
)}
# fmt: on


def warps_that_fit(registers: int) -> int:
    """In a multiprocessor's registers. Each quarter of them is handed out by the warp, in 256s."""
    return 4 * (REGISTERS // 4 // _round_up(32 * registers, 256))


def gpu_named(name: object) -> Gpu:
    key = str(name).strip().lower()
    if key not in GPUS:
        raise ValueError(f"gpu takes one of {', '.join(GPUS)}, not {name!r:.60}.")
    return GPUS[key]


def chosen_gpu(name: str | None = None) -> Gpu:
    """The one that `name`, or else `GPULIB_GPU`, selects."""
    if name is not None:
        return gpu_named(name)
    try:
        return gpu_named(os.environ.get(VARIABLE) or DEFAULT)
    except ValueError:
        given = os.environ[VARIABLE]
        raise BackendError(f"{VARIABLE} is {given!r}. Set it to {', '.join(GPUS)}.") from None


def unusual_choice() -> str | None:
    """The chosen GPU's name, for a command or a reproducer to repeat. None for the default."""
    name = chosen_gpu().name
    return None if name == DEFAULT else name


def nearest_gpu(capability: int) -> Gpu:
    return min(GPUS.values(), key=lambda gpu: abs(gpu.capability - capability))


def which_would(do: str, would: Callable[[Gpu], bool]) -> str:
    """A sentence for a refusal, such as "An H100 would take it (--gpu h100)"."""
    able = [gpu for gpu in GPUS.values() if would(gpu)]
    if not able:
        return f"None of the GPUs that gpulib models would {do}"
    titles, names = (" or ".join(getattr(gpu, part) for gpu in able) for part in ("title", "name"))
    return f"A{titles[1:]} would {do} (--gpu {names})"


def _round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit
