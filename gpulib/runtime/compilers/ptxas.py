"""What a kernel needs of a GPU, from ptxas, which makes the machine code and needs no GPU."""

import os
import re
import subprocess
import tempfile
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from gpulib.emulator.gpus import SHARED_WITHOUT_OPT_IN, Gpu, which_would
from gpulib.faults import CompileError
from gpulib.runtime.cache import cache_path, read_cached, write_cached
from gpulib.runtime.compilers.nvcc import find_nvcc
from gpulib.runtime.source import Source

UNCHECKED = 'registers and constant memory, which need ptxas (install gpulib\'s "nvcc" extra)'

_TARGET = re.compile(r"(?<=\.target sm_)(\d+)([af]?)")
_ASM_OR_HEADER = re.compile("asm|include")
_CONSTANT = re.compile(r"\.const\s+\.align")
_REGISTER_LIMIT = re.compile(r"-maxrregcount[= ]+(\d+)")
# These are no fault of the kernel's: ptxas is older than the PTX, or is given only part of it.
_CANNOT_TELL = re.compile(r"Unsupported \.version|Unresolved extern|does not support \.target")


class Resources(NamedTuple):
    registers: int  # of a thread
    local_bytes: int = 0  # of a thread: its arrays, and the registers that were spilled
    constant_bytes: int = 0  # of the module


@cache
def find_ptxas() -> str | None:
    """The one beside nvcc, or else Triton's."""
    places = []
    with suppress(CompileError):
        places.append(Path(find_nvcc()).with_name("ptxas"))
    if (triton := find_spec("triton")) and triton.origin:
        places.append(Path(triton.origin).parent / "backends/nvidia/bin/ptxas")
    return next((str(place) for place in places if os.access(place, os.X_OK)), None)


def may_be_refused(source: Source, ptx: str, static_shared: int) -> bool:
    """False for what a compiler wrote by itself for this GPU, if that needs little memory."""
    has_own_target = source.arch or any("arch" in option for option in source.options)
    # The compiler's own intrinsics are inline assembly too, and it has only those that fit the GPU.
    may_have_asm = _ASM_OR_HEADER.search(f"{source.code} {source.options}")
    is_by_hand = source.compiler is None or may_have_asm and "// begin inline asm" in ptx
    is_large = static_shared > SHARED_WITHOUT_OPT_IN or _CONSTANT.search(ptx)
    return bool(has_own_target or is_by_hand or is_large)


def resources_of(source: Source, ptx: str, symbol: str, gpu: Gpu) -> Resources | None:
    """None if ptxas cannot tell. Raises CompileError for a kernel that `gpu` would not load."""
    ptxas, target = find_ptxas(), _TARGET.search(ptx)
    if ptxas is None or target is None or ptx.count("\n.version ") > 1:  # modules to be linked
        return None
    arch = target[0] if int(target[1]) == gpu.capability else str(gpu.capability)
    if int(target[1]) > gpu.capability or target[2]:  # it is judged by its instructions alone
        ptx = _TARGET.sub(arch, ptx, count=1)
    flags = [f"-arch=sm_{arch}", f"--entry={symbol}"]
    flags += [f"-maxrregcount={n}" for n in _REGISTER_LIMIT.findall(" ".join(source.options))[-1:]]
    log = _log(ptxas, ptx, flags)
    if _CANNOT_TELL.search(log):
        return None
    if errors := re.findall(r"(?:error|fatal) +: (.*)", log):
        raise CompileError(_explain(source, gpu, errors))
    own = log.partition(f"Compiling entry function '{symbol}'")[2]
    if not (registers := _number(r"Used (\d+) registers", own)):
        return None
    local = _number(r"(\d+) bytes cumulative stack", own) or _number(r"(\d+) bytes stack", own)
    return Resources(registers, local, _number(r"bytes gmem.*?(\d+) bytes cmem\[3\]", log))


def _log(ptxas: str, ptx: str, flags: list[str]) -> str:
    path = cache_path("ptxas", ptxas, os.path.getmtime(ptxas), ptx, flags)
    log = read_cached(path)
    if log is None:
        with tempfile.TemporaryDirectory(prefix="gpulib-") as folder:
            Path(folder, "kernel.ptx").write_text(ptx, "ascii", "replace")
            command = [ptxas, "-v", *flags, "kernel.ptx", "-o", "kernel.cubin"]
            done = subprocess.run(
                command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True
            )
        log = done.stderr + done.stdout
        if done.returncode >= 0:  # and not killed
            write_cached(path, log)
    return log.decode(errors="replace")


def _number(pattern: str, log: str) -> int:
    found = re.search(pattern, log)
    return int(found[1]) if found else 0


def _explain(source: Source, gpu: Gpu, errors: list[str]) -> str:
    reasons = "\n".join(each for each in dict.fromkeys(errors) if "assembly aborted" not in each)
    reasons = re.sub(r"\b0x[0-9a-f]+", lambda size: f"{int(size[0], 16):,}", reasons)
    if needs := re.findall(r"requires \.target sm_(\d+)", reasons):
        least = max(map(int, needs))
        reasons += f"\n{which_would('take it', lambda other: other.capability >= least)}."
    elif "not supported on .target 'sm_90'" in reasons:
        reasons += "\nThat needs the target sm_90a. Give the option -arch=sm_90a."
    return f"{source.title} does not compile for {gpu.title}. ptxas says:\n{reasons}"
