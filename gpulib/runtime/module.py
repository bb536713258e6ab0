"""Module: many kernels that are compiled once, and the variables that they share."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from gpulib.faults import CompileError
from gpulib.runtime.backend import get_backend
from gpulib.runtime.backends.protocol import Allocation
from gpulib.runtime.kernel import Kernel, read_source, strings
from gpulib.runtime.layouts import element_names, sole_element
from gpulib.runtime.loading import KernelDescription, LoadedModule
from gpulib.runtime.memory import Buffer, Contents
from gpulib.runtime.signature import read_variable
from gpulib.runtime.source import Source
from gpulib.runtime.strided import Strided


class _State(NamedTuple):
    source: Source
    cooperative: bool
    values: dict[str, bytes]  # of the variables, by symbol


class BaseModule:
    """`gpulib.Module` without `get_global`, whose Array belongs to the layer above this one."""

    def __init__(
        self,
        code: str,
        options: Sequence[str] = (),
        name_expressions: Iterable[str] | None = (),
        *,
        enable_cooperative_groups: bool = False,
    ) -> None:
        if not isinstance(code, str):
            raise TypeError("Module() takes the source as a str. Module.from_file() takes a path.")
        names = strings("name_expressions", name_expressions or ())
        self.source = Source(code, "module.cu", "nvrtc", strings("options", options), names)
        self.enable_cooperative_groups = enable_cooperative_groups
        self._buffers: dict[str, VariableBuffer] = {}  # by symbol

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        options: Sequence[str] = (),
        name_expressions: Iterable[str] | None = (),
        *,
        enable_cooperative_groups: bool = False,
    ) -> Self:
        """The kernels of a whole .cu file, host code and all, or of a .ptx file."""
        module = cls(
            "", options, name_expressions, enable_cooperative_groups=enable_cooperative_groups
        )
        module.source = read_source(path, module.source.options, module.source.names)
        return module

    def compile(self) -> None:
        """Compile and load now, and not at the first use."""
        self._load()

    def get_function(self, name: str) -> Kernel:
        """The kernel with this C++ name. A template's must be among the name expressions."""
        return _ModuleKernel(self, name, self._load().kernel_symbol(name))

    def __repr__(self) -> str:
        return f"<Module {self.source.file}>"

    def __getstate__(self) -> _State:
        if "_loaded" in vars(self):
            for symbol in self._loaded.plain_variables():
                with suppress(LookupError):  # a GPU's compiler drops what no kernel uses
                    self._buffer(symbol)
        values = {
            symbol: buffer.read(0, buffer.nbytes).tobytes()
            for symbol, buffer in sorted(self._buffers.items())
        }
        return _State(self.source, self.enable_cooperative_groups, values)

    def __setstate__(self, state: _State) -> None:
        """On a module that exists, this changes the variables in place, as after a cell."""
        self.source, self.enable_cooperative_groups = state.source, state.cooperative
        vars(self).setdefault("_buffers", {})
        for symbol, value in state.values.items():
            contents = Contents("device", np.frombuffer(value, "u1"), None, None)
            self._buffer(symbol, len(value)).__setstate__(contents)
        if "_loaded" in vars(self):
            self._load()

    @cached_property
    def _loaded(self) -> LoadedModule:
        loaded = LoadedModule(self.source, get_backend())  # not shared: the variables are its own
        loaded.show_warnings()
        return loaded

    def _load(self) -> LoadedModule:
        """The loaded module, with any values that its variables had when it was pickled."""
        for buffer in self._buffers.values():
            buffer.unpark()
        return self._loaded

    def _variable(self, name: str) -> Strided:
        loaded = self._load()
        symbol = loaded.variable_symbol(name)
        buffer = self._buffer(symbol)
        return Strided(buffer, *_layout(loaded, symbol, buffer.nbytes))

    def _buffer(self, symbol: str, nbytes: int | None = None) -> "VariableBuffer":
        """Given `nbytes`, this does not load the module, so unpickling opens no GPU."""
        if symbol not in self._buffers:
            if nbytes is None:
                _, nbytes = self._loaded.backend.variable(self._loaded.handle, symbol)
            self._buffers[symbol] = VariableBuffer(self, symbol, nbytes)
        return self._buffers[symbol]


class _ModuleKernel(Kernel):
    def __init__(self, module: BaseModule, name: str, symbol: str) -> None:
        self.source, self.name = module.source, name
        self.enable_cooperative_groups = module.enable_cooperative_groups
        self._module, self._symbol = module, symbol

    @cached_property
    def description(self) -> KernelDescription:
        return KernelDescription(
            self._module._load(),
            self.name,
            symbol=self._symbol,
            cooperative=self.enable_cooperative_groups,
        )


class _Place(NamedTuple):
    """Where a variable lies, and the loaded module that must outlive the address."""

    ptr: int
    module: LoadedModule


class VariableBuffer(Buffer):
    """A variable's bytes. They are pickled with the module, and this only as a reference to it."""

    __slots__ = ("module", "symbol")

    def __init__(self, module: BaseModule, symbol: str, nbytes: int) -> None:
        self.module, self.symbol, self.nbytes, self.memory = module, symbol, nbytes, "device"
        self._allocation = self._parked = None

    def _allocate(self) -> Allocation:
        loaded = self.module._loaded
        ptr, nbytes = loaded.backend.variable(loaded.handle, self.symbol)
        if nbytes != self.nbytes:
            raise CompileError(
                f"`{self.symbol}` had {self.nbytes} bytes, and now compiles to {nbytes}. If a "
                "header has changed, make the Module again."
            )
        return _Place(ptr, loaded)

    def __reduce__(self) -> tuple[Any, ...]:
        return BaseModule._buffer, (self.module, self.symbol, self.nbytes)


def _layout(loaded: LoadedModule, symbol: str, nbytes: int) -> tuple[tuple[int, ...], Any]:
    """A variable's shape and dtype. What is not made of one kind of number is given as bytes."""
    debug = loaded.debug_build
    declared = read_variable(debug.ptx, symbol) if debug else None
    if declared:
        item, shape = declared
        element = sole_element(item)
        usable = [name for name in element_names(element or "") if name in np.sctypeDict]
        if usable and item.size * np.prod(shape) == nbytes:
            dtype = np.dtype(usable[0])
            parts = item.size // dtype.itemsize  # as the 4 of a float4
            return (shape if parts == 1 else (*shape, parts)), dtype
    return (nbytes,), np.dtype("uint8")
