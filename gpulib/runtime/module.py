"""Module: many kernels that are compiled once, and the variables that they share."""

import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from gpulib.faults import CompileError
from gpulib.runtime.backend import get_backend
from gpulib.runtime.backends.protocol import Allocation
from gpulib.runtime.kernel import Kernel, read_source, strings
from gpulib.runtime.layouts import element_names, sole_element
from gpulib.runtime.loading import KernelDescription, LoadedModule
from gpulib.runtime.memory import Buffer
from gpulib.runtime.signature import read_variable
from gpulib.runtime.source import Source
from gpulib.runtime.strided import Strided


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
        self._variables: dict[str, Strided] = {}  # those that were asked for, by symbol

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

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_loaded"}

    @cached_property
    def _loaded(self) -> LoadedModule:
        loaded = LoadedModule(self.source, get_backend())  # not shared: the variables are its own
        loaded.show_warnings()
        return loaded

    def _load(self) -> LoadedModule:
        """The loaded module, with any values that its variables had when it was pickled."""
        for variable in self._variables.values():
            variable.buffer.unpark()
        return self._loaded

    def _variable(self, name: str) -> Strided:
        loaded = self._load()
        symbol = loaded.variable_symbol(name)
        if symbol not in self._variables:
            buffer = _VariableBuffer(self, symbol)
            self._variables[symbol] = Strided(buffer, *_layout(loaded, symbol, buffer.nbytes))
        return self._variables[symbol]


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


class _VariableBuffer(Buffer):
    """A variable's bytes. Unpickled, they go back into the module that was pickled with them."""

    __slots__ = ("module", "symbol")

    def __init__(self, module: BaseModule, symbol: str) -> None:
        self.module, self.symbol = module, symbol
        loaded = module._loaded
        _, nbytes = loaded.backend.variable(loaded.handle, symbol)
        super().__init__(nbytes)

    def _allocate(self) -> Allocation:
        loaded = self.module._loaded
        ptr, nbytes = loaded.backend.variable(loaded.handle, self.symbol)
        if nbytes != self.nbytes:
            raise CompileError(
                f"`{self.symbol}` had {self.nbytes} bytes, and now compiles to {nbytes}. If a "
                "header has changed, make the Module again."
            )
        return _Place(ptr, loaded)

    def __getstate__(self) -> Any:
        return super().__getstate__(), self.module, self.symbol

    def __setstate__(self, state: Any) -> None:
        contents, module, symbol = state
        if not hasattr(self, "module"):  # or else only new contents have come back from a worker
            self.module, self.symbol = module, symbol
        super().__setstate__(contents)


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
