"""A module that is loaded on a back end, and the description of each kernel in it."""

import linecache
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

from gpulib.faults import Fault, Line
from gpulib.runtime.backends.protocol import Backend
from gpulib.runtime.compiler import compile_source
from gpulib.runtime.entry import read_entry
from gpulib.runtime.lines import cell_file, cell_name
from gpulib.runtime.signature import CType, Parameter, read_parameters
from gpulib.runtime.source import Compiled, Source


class LoadedModule:
    """`source`, compiled and loaded. Its kernels share its variables."""

    def __init__(self, source: Source, backend: Backend) -> None:
        self.source, self.backend = source, backend
        self.arch = source.arch or backend.arch
        self.compiled = compile_source(source, self.arch)
        self.handle = backend.load(self.compiled, source.file)

    @cached_property
    def debug_build(self) -> Compiled | None:
        """The same source compiled with -G, which describes types and variables. PTX has none."""
        if self.source.compiler is None:
            return None
        kept = [flag for flag in self.source.options if not flag.lstrip("-").startswith("dopt")]
        virtual = self.arch.replace("sm_", "compute_")
        return compile_source(replace(self.source, options=(*kept, "-G")), virtual)


@lru_cache(maxsize=1024)
def load(source: Source, backend: Backend) -> LoadedModule:
    """The module for `source`. Loading takes far longer than a launch, so equal sources share."""
    return LoadedModule(source, backend)


class KernelDescription:
    """All that a back end, a hook or a report needs to know of a kernel, whoever compiled it.

    `name` is the plain name that faults show. `symbol` is the name in the PTX, where that is
    another and the compiler does not know it. `parameters` has one for each of the PTX's, for a
    kernel that has no debug build to name them. `origins` gives, for lines of a source string, the
    line of the user's Python file on which each stands.
    """

    def __init__(
        self,
        module: LoadedModule,
        name: str,
        *,
        symbol: str | None = None,
        parameters: Sequence[Parameter] | None = None,
        origins: Mapping[int, Line] | None = None,
        cooperative: bool = False,
        starts_early: bool = False,
        is_library: bool = False,
    ) -> None:
        self.module, self.name = module, name
        self.source, self.backend = module.source, module.backend
        self.symbol = symbol or module.compiled.symbols.get(name, name)
        self.origins = origins or {}
        self.cooperative = cooperative  # all its blocks run at once, so `grid.sync()` works
        self.starts_early = starts_early  # it waits for the kernel before it by itself
        self.is_library = is_library  # it is one of gpulib's own
        entry = read_entry(module.compiled.ptx, self.symbol)
        self.slots = entry.slots
        self.function = self.backend.function(module.handle, self.symbol, entry)
        if parameters is not None:
            self.parameters = tuple(parameters)

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        """The name and the type of each slot. For CUDA C++ this costs a second compile."""
        debug = self.module.debug_build
        if debug is None:
            return tuple(Parameter(slot.name, CType(f".{slot.kind}")) for slot in self.slots)
        return read_parameters(debug.ptx, debug.symbols.get(self.name, self.symbol))

    def blame(self, fault: Fault) -> Fault:
        """`fault`, as caused by this kernel: with its name, its source and its lines' text."""
        line = fault.cuda_line and self.quote(fault.cuda_line)
        return replace(
            fault,
            kernel=self.name,
            source=self._text_of(line.file) if line else self.source.code,
            cuda_line=line,
            other_line=fault.other_line and self.quote(fault.other_line),
            cuda_stack=fault.cuda_stack and tuple(map(self.quote, fault.cuda_stack)),
        )

    _blame = blame

    def quote(self, line: Line) -> Line:
        """`line` with its text. It may lie in the source, in a header, or in a Python file."""
        if line.file == self.source.file and line.number in self.origins:
            return self.origins[line.number]
        lines = self._text_of(line.file).split("\n")
        text = lines[line.number - 1].strip() if 0 < line.number <= len(lines) else line.text
        return Line(cell_name(line.file) or line.file, line.number, text)

    def _text_of(self, file: str) -> str:
        if file == self.source.file:
            return self.source.code
        file = cell_file(file) or file
        linecache.checkcache(file)
        return "".join(linecache.getlines(file))
