"""Kernel: CUDA C++ or PTX, compiled on first use, checked, and launched on either back end."""

import os
import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from operator import call
from pathlib import Path
from typing import Any

from gpulib.runtime.arguments import (
    Converter,
    converter_for,
    packer,
    ptx_converter_for,
    slot_format,
)
from gpulib.runtime.backend import get_backend
from gpulib.runtime.compilers.headers import files_read
from gpulib.runtime.compilers.nvrtc import KERNELS
from gpulib.runtime.entry import Slot
from gpulib.runtime.foreign import stream_finders, streams_of
from gpulib.runtime.launch import Launch, check_geometry, start
from gpulib.runtime.loading import KernelDescription, load
from gpulib.runtime.pointers import NeedsCopy
from gpulib.runtime.signature import Parameter
from gpulib.runtime.source import Source, source_file


@dataclass(frozen=True)
class _Checks:
    """A converter for each parameter, and the function that packs what they give."""

    parameters: tuple[Parameter, ...]
    converters: tuple[Converter, ...]
    pack: Callable[..., bytes]


class Kernel:
    """A CUDA kernel, built and called like `cupy.RawKernel`, with every argument checked.

    `name` is the C++ name, such as "scale" or "scale<float>". `options` go to NVRTC.
    """

    def __init__(
        self,
        code: str,
        name: str,
        options: Sequence[str] = (),
        *,
        enable_cooperative_groups: bool = False,
    ) -> None:
        if not isinstance(code, str) or not isinstance(name, str):
            raise TypeError("Kernel() takes the source and the kernel's name, both as str.")
        if code.endswith((".cu", ".cuh", ".ptx")) and "\n" not in code and "{" not in code:
            raise ValueError(f"Kernel() takes source code. Write Kernel.from_file({code!r}, ...).")
        self.source = Source(code, source_file(name), "nvrtc", strings("options", options), (name,))
        self.name, self.enable_cooperative_groups = name, enable_cooperative_groups

    @staticmethod
    def from_ptx(ptx: str, name: str, *, enable_cooperative_groups: bool = False) -> "Kernel":
        """A kernel from ready PTX. Arguments are checked against its PTX types alone."""
        kernel = Kernel(ptx, name, enable_cooperative_groups=enable_cooperative_groups)
        kernel.source = Source(ptx, name + ".ptx", compiler=None)
        return kernel

    @staticmethod
    def from_file(
        path: str | os.PathLike[str],
        name: str,
        options: Sequence[str] = (),
        *,
        enable_cooperative_groups: bool = False,
    ) -> "Kernel":
        """A kernel of a whole .cu file, host code and all. `options` go to nvcc."""
        kernel = Kernel("", name, options, enable_cooperative_groups=enable_cooperative_groups)
        kernel.source = read_source(path, kernel.options, (name,))
        return kernel

    @property
    def code(self) -> str:
        return self.source.code

    @property
    def options(self) -> tuple[str, ...]:
        return self.source.options

    @property
    def is_ptx(self) -> bool:
        return self.source.compiler is None

    def __call__(
        self, grid: Any, block: Any, args: Sequence[Any], *, shared_mem: int = 0, stream: Any = None
    ) -> None:
        """Check the launch and start it. A fault surfaces at the next call that waits."""
        if stream is not None:
            if not type(stream).__module__.startswith("cupy"):
                raise TypeError(f"{self.name}(): stream is {stream!r}. Give a CuPy stream.")
            with stream:
                return self(grid, block, args, shared_mem=shared_mem)
        if not isinstance(args, tuple | list):
            raise TypeError(
                f"{self.name}(): the arguments go in a tuple, but got {type(args).__name__}. "
                "For one argument, write (x,)."
            )
        checks = self._checks
        grid, block, shared_mem = check_geometry(self.description, grid, block, shared_mem)
        if len(args) != len(checks.converters):
            raise self._wrong_count(len(args))
        try:
            params = checks.pack(*map(call, checks.converters, args))
        except (TypeError, ValueError) as error:
            raise self._wrong_argument(args) or error from None
        launch = Launch(self.description, grid, block, params, shared_mem, args)
        if stream_finders:
            launch.streams = streams_of(args)
        start(launch)

    def compile(self) -> None:
        """Compile and load now, and not at the first call."""
        _ = self.description

    @property
    def ptx(self) -> str:
        """The PTX that the current back end was given."""
        return self.description.module.compiled.ptx

    def __repr__(self) -> str:
        return f"<Kernel {self.name}>"

    def __getstate__(self) -> dict[str, Any]:
        """What was worked out for this process's back end stays behind."""
        worked_out = ("description", "_checks", "_pack")
        return {name: value for name, value in vars(self).items() if name not in worked_out}

    @cached_property
    def description(self) -> KernelDescription:
        """The kernel as the back end knows it. The first use compiles and loads it."""
        module = load(self.source, get_backend())
        module.show_warnings()
        symbol = module.kernel_symbol(self.name)
        return KernelDescription(
            module, self.name, symbol=symbol, cooperative=self.enable_cooperative_groups
        )

    @cached_property
    def _checks(self) -> _Checks:
        slots, parameters = self.description.slots, self.description.parameters
        if self.is_ptx:
            rules = [ptx_converter_for(slot) for slot in slots]
        else:
            rules = [converter_for(p.type, s) for p, s in zip(parameters, slots, strict=True)]
        converters = tuple(convert for convert, _ in rules)
        return _Checks(parameters, converters, packer(slots, [code for _, code in rules]))

    def _wrong_count(self, given: int) -> TypeError:
        parameters = self._checks.parameters
        noun = "argument" if len(parameters) == 1 else "arguments"
        signature = f"{self.name}({', '.join(map(str, parameters))})"
        message = f"{signature} takes {len(parameters)} {noun}, but got {given}."
        if missing := parameters[given:]:
            message += f" Missing: {', '.join(f'`{parameter}`' for parameter in missing)}."
        return TypeError(message)

    def _wrong_argument(self, args: Sequence[Any]) -> Exception | None:
        """Convert again, one by one, to tell which argument failed."""
        checks = zip(self._checks.parameters, self._checks.converters, args, strict=True)
        for number, (parameter, convert, value) in enumerate(checks, 1):
            try:
                convert(value)
            except (TypeError, ValueError) as error:
                reason = str(error).replace("{}.", f"{parameter.name}.")
                pointee = parameter.type.pointee
                if isinstance(error, NeedsCopy) and pointee and not pointee.is_const:
                    reason += " If the kernel writes there, keep the copy."
                kind = TypeError if isinstance(error, TypeError) else ValueError
                return kind(f"{self.name}(): parameter {number}, `{parameter}`, {reason}")
        return None


class LibraryKernel(Kernel):
    """One of gpulib's own kernels, whose caller is trusted and whose launch must be quick.

    Sizes are 3-tuples. Pointers are ints, and structs and halves are bytes. With `starts_early` it
    is started before the kernel before it has ended, and must wait with `griddepcontrol.wait`.
    """

    def __init__(
        self,
        code: str,
        name: str,
        options: Sequence[str] = (),
        arch: str | None = None,
        starts_early: bool = False,
    ) -> None:
        super().__init__(code, name, options)
        self.source, self.starts_early = replace(self.source, arch=arch), starts_early

    def __call__(  # type: ignore[override]
        self, grid: Any, block: Any, args: Sequence[Any], shared_mem: int = 0
    ) -> None:
        try:
            params = self._pack(*args)
        except struct.error:
            params = self._pack(*map(_as_signed, args, self.description.slots))
        start(Launch(self.description, grid, block, params, shared_mem, args))

    @cached_property
    def description(self) -> KernelDescription:
        module = load(self.source, get_backend())
        return KernelDescription(module, self.name, starts_early=self.starts_early, is_library=True)

    @cached_property
    def _pack(self) -> Callable[..., bytes]:
        slots = self.description.slots
        return packer(slots, [slot_format(slot) for slot in slots])


def strings(parameter: str, given: Iterable[str]) -> tuple[str, ...]:
    """An argument that lists flags or names, checked."""
    if isinstance(given, str):
        raise TypeError(f"{parameter} is a tuple of strings. Write {parameter}=({given!r},).")
    items = tuple(given)
    for item in items:
        if not isinstance(item, str):
            raise TypeError(f"{parameter} is a tuple of strings, but it holds {item!r}.")
    return items


def read_source(
    path: str | os.PathLike[str], options: tuple[str, ...], names: tuple[str, ...]
) -> Source:
    """A .cu or .ptx file as it is now. Its text goes with the kernel, to a worker too."""
    file = Path(os.path.abspath(Path(path).expanduser()))
    code = file.read_text(encoding="utf-8-sig", errors="replace")
    files_read.add(str(file))
    if file.suffix == ".ptx":
        return Source(code, str(file), compiler=None)
    return Source(code, str(file), "nvcc", options, names)


def _as_signed(value: Any, slot: Slot) -> Any:
    """A large unsigned value as the signed one with the same bits, which is how it is packed."""
    limit = 1 << 8 * slot.size
    wraps = slot.kind[0] != "f" and isinstance(value, int) and limit // 2 <= value < limit
    return value - limit if wraps else value


@cache
def library_source(file: str) -> str:
    (path,) = KERNELS.glob(f"*/{file}")
    return path.read_text(encoding="utf-8")
