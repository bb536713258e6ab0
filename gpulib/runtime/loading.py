"""A module that is loaded on a back end, and the description of each kernel in it."""

import linecache
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial

from gpulib.emulator.gpus import MOST_REGISTERS, warps_that_fit
from gpulib.emulator.ptx.names import demangle
from gpulib.emulator.ptx.parse import read_source
from gpulib.faults import CompileError, Dim3, EmulatorRefusal, Fault, Line
from gpulib.runtime.backends.protocol import Backend, Function
from gpulib.runtime.compiler import CompileInputs, compile_source, inputs_of
from gpulib.runtime.compilers.ptxas import Resources, may_be_refused, resources_of
from gpulib.runtime.entry import read_entry
from gpulib.runtime.lines import Site, cell_file, cell_name, warn_user
from gpulib.runtime.signature import CType, Parameter, read_parameters
from gpulib.runtime.source import Compiled, Source

_NOT_IN_DEBUG = ("dopt", "lineinfo", "generate-line-info", "device-debug", "G")
_COMPILERS_OWN = ("$", "__", "gpulib_name_")  # how its strings and other helpers are named
_LIBRARY_SCOPES = ("cuda::", "cub::", "thrust::")
_A_NAME = re.compile(r"(?<![\w.])[A-Za-z_$]")  # and not a letter within a number, such as 0f3F80
# The scopes that a compiler puts around what is static or in an unnamed namespace.
_INTERNAL = re.compile(r"_INTERNAL_\w+::|\(anonymous namespace\)::")


class CompileWarning(UserWarning):
    """What the compiler said of a source that it did compile."""


class LoadedModule:
    """`source`, compiled and loaded. Its kernels share its variables."""

    is_from_cpp = False  # it is part of a library, whose own code launches its kernels

    def __init__(self, source: Source, backend: Backend) -> None:
        self.source, self.backend = source, backend
        self.arch = source.arch or backend.arch
        if backend.model:  # the emulator needs no machine code
            self.arch = self.arch.replace("sm_", "compute_")
        self.compiled = compile_source(source, self.arch)
        self.handle = backend.load(self.compiled, source.file, self._debug_ptx)

    @cached_property
    def debug_build(self) -> Compiled | None:
        """The same source compiled with -G, which describes types and variables. PTX has none."""
        if self.source.compiler is None:
            return None
        return compile_source(for_debugging(self.source), self.arch.replace("sm_", "compute_"))

    def _debug_ptx(self) -> str | None:
        return self.debug_build.ptx if self.debug_build else None

    def show_warnings(self) -> None:
        if self.compiled.log:
            warn_user(f"in {self.source.title}:\n{self.compiled.log}", CompileWarning)

    def kernel_symbol(self, name: str) -> str:
        """The name in the PTX of the kernel whose C++ name is `name`."""
        functions = read_source(self.compiled.ptx).functions
        kernels = [symbol for symbol, function in functions.items() if function.is_kernel]
        return self._symbol(name, kernels, "kernel")

    def variable_symbol(self, name: str) -> str:
        """The same for a `__device__` or `__constant__` variable."""
        return self._symbol(name, list(self._variables()), "variable")

    def plain_variables(self) -> list[str]:
        """The symbols of the user's variables whose values mean the same in another process.

        One that starts out with an address in it, as `{table}` or `generic(x)`, does not.
        """
        return [
            symbol
            for symbol, declaration in self._variables().items()
            if not _A_NAME.search(declaration.partition("=")[2])
            and not plain_name(symbol).startswith(_LIBRARY_SCOPES)
        ]

    def _variables(self) -> dict[str, str]:
        return {
            symbol: declaration
            for symbol, declaration in read_source(self.compiled.ptx).declarations.items()
            if not declaration.startswith(".shared") and not symbol.startswith(_COMPILERS_OWN)
        }

    def _symbol(self, name: str, symbols: list[str], noun: str) -> str:
        if not isinstance(name, str):
            raise TypeError(f"a {noun}'s name is a str, not {name!r}.")
        for exact in (name, f"&{name}"):  # a variable's name expression is its address
            if (symbol := self.compiled.symbols.get(exact, exact)) in symbols:
                return symbol
        plain = {symbol: plain_name(symbol) for symbol in symbols}
        found = [each for each in symbols if plain[each].replace(" ", "") == name.replace(" ", "")]
        if len(found) == 1:
            return found[0]
        if found:
            choices = ", ".join(f"`{symbol}`" for symbol in found)
            raise CompileError(f"`{name}` is overloaded. Ask for one of its symbols: {choices}.")
        own = [each for each in plain.values() if not each.startswith(_LIBRARY_SCOPES)]
        known = ", ".join(f"`{each}`" for each in dict.fromkeys(own)) or "none"
        advice = " List a template's instance in name_expressions." if "<" in name else ""
        raise CompileError(
            f"{self.source.file} has no {noun} `{name}`. Its {noun}s: {known}.{advice}"
        )


def for_debugging(source: Source) -> Source:
    kept = [flag for flag in source.options if not flag.lstrip("-").startswith(_NOT_IN_DEBUG)]
    return replace(source, options=(*kept, "-G"))


def plain_name(symbol: str) -> str:
    return _INTERNAL.sub("", demangle(symbol))


def load(source: Source, backend: Backend) -> LoadedModule:
    """The module for `source`. Equal sources share one, unless a header has changed meanwhile."""
    inputs = inputs_of(source)
    return LoadedModule(source, backend) if inputs is None else _load(source, backend, inputs)


@lru_cache(maxsize=1024)
def _load(source: Source, backend: Backend, inputs: CompileInputs) -> LoadedModule:
    return LoadedModule(source, backend)


class _SizedByPtxas(Function):
    """An emulated kernel. ptxas takes as long as the compiler, so it is asked only at need."""

    def __init__(self, function: Function, ask: Callable[[], Resources | None]) -> None:
        given = ("handle", "static_shared", "launch_bound")
        vars(self).update({name: getattr(function, name) for name in given})
        self._bound, self._ask = function.max_threads, ask

    @cached_property
    def resources(self) -> Resources | None:  # type: ignore[override]
        return self._ask()

    @cached_property
    def max_threads(self) -> int:  # type: ignore[override]
        return min(self._bound, 32 * warps_that_fit(self.registers or 1))

    def takes(self, threads: int) -> bool:
        surely = min(self._bound, 32 * warps_that_fit(MOST_REGISTERS))
        return threads <= surely or super().takes(threads)


class KernelDescription:
    """All that a back end, a hook or a report needs to know of a kernel, whoever compiled it.

    `name` is the plain name that faults show. `symbol` is the name in the PTX, where that is
    another and the compiler does not know it. `parameters` has one for each of the PTX's, for a
    kernel that has no debug build to name them. `origins` gives, for lines of a source string, the
    line of the user's Python file on which each stands. `wording` has the words of the kernel's
    own language for CUDA's, such as `__syncthreads()`, which a fault's message may hold.
    `resources` spares the emulator a run of ptxas, where the kernel's compiler has made one.
    `users_lines` gives the user's line for each line of a file that a compiler generated from it.
    """

    def __init__(
        self,
        module: LoadedModule,
        name: str,
        *,
        symbol: str | None = None,
        parameters: Sequence[Parameter] | None = None,
        origins: Callable[[], Mapping[int, Line]] = dict,
        wording: Mapping[str, str] | None = None,
        users_lines: Callable[[], Mapping[Site, Line]] = dict,
        cooperative: bool = False,
        starts_early: bool = False,
        is_library: bool = False,
        resources: Resources | None = None,
    ) -> None:
        self.module, self.name = module, name
        self.source, self.backend = module.source, module.backend
        self.symbol = symbol or module.compiled.symbols.get(name, name)
        self._find_origins, self.wording = origins, wording or {}
        self.users_lines = users_lines
        self.cooperative = cooperative  # all its blocks run at once, so `grid.sync()` works
        self.starts_early = starts_early  # it waits for the kernel before it by itself
        self.is_library = is_library  # it is one of gpulib's own
        # Sizes that have passed, since checking them costs as much as the rest of a launch.
        self.good_sizes: dict[object, tuple[Dim3, Dim3, int]] = {}
        entry = read_entry(module.compiled.ptx, self.symbol)
        self.slots = entry.slots
        try:
            self.function = self.backend.function(module.handle, self.symbol, entry)
        except EmulatorRefusal as refusal:
            self.relocate(refusal)
            raise
        if (gpu := self.backend.model) and not is_library:
            ptx = module.compiled.ptx
            ask = partial(resources_of, self.source, ptx, self.symbol, gpu)
            if resources is None and may_be_refused(self.source, ptx, self.function.static_shared):
                resources = ask()
            self.function = _SizedByPtxas(self.function, lambda: resources or ask())
        if parameters is not None:
            self.parameters = tuple(parameters)

    @cached_property
    def origins(self) -> Mapping[int, Line]:
        """The search may read all of the user's modules, so it waits until a line is wanted."""
        return self._find_origins()

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        """The name and the type of each slot. For CUDA C++ this costs a second compile."""
        debug = self.module.debug_build
        if debug is None:
            return tuple(Parameter(slot.name, CType(f".{slot.kind}")) for slot in self.slots)
        return read_parameters(debug.ptx, debug.symbols.get(self.name, self.symbol))

    def blame(self, fault: Fault) -> Fault:
        """`fault`, as caused by this kernel: with its name, its source and its lines' text."""
        if fault.kind == "precision" and fault.kernel:  # an earlier kernel lost it
            return fault
        line = fault.cuda_line and self.quote(fault.cuda_line)
        message = fault.message
        for cudas, own in self.wording.items():
            message = message.replace(cudas, own)
        if fault.cuda_line and (fault.cuda_line.file, fault.cuda_line.number) in self.users_lines():
            generated = self._with_text(fault.cuda_line)
            message = f"compiled to {generated}   {generated.text}\n{message}"
        return replace(
            fault,
            message=message,
            kernel=self.name,
            source=self.text_of(line.file) if line else self.source.code,
            cuda_line=line,
            other_line=fault.other_line and self.quote(fault.other_line),
            cuda_stack=fault.cuda_stack and tuple(map(self.quote, fault.cuda_stack)),
        )

    def relocate(self, refusal: EmulatorRefusal) -> None:
        """Make it name its line as a fault would."""
        if line := refusal.line:
            refusal.args = (str(refusal).replace(f"({line})", f"({self.quote(line)})"),)

    def quote(self, line: Line) -> Line:
        """`line` with its text. It may lie in the source, in a header, or in a Python file."""
        if line.file == self.source.file and line.number in self.origins:
            return self.origins[line.number]
        return self.users_lines().get((line.file, line.number)) or self._with_text(line)

    def _with_text(self, line: Line) -> Line:
        lines = self.text_of(line.file).split("\n")
        text = lines[line.number - 1].strip() if 0 < line.number <= len(lines) else line.text
        return Line(cell_name(line.file) or line.file, line.number, text)

    def text_of(self, file: str) -> str:
        """The whole of a file that the kernel has lines in, or "" if it cannot be read."""
        if file == self.source.file:
            return self.source.code
        file = cell_file(file) or file
        linecache.checkcache(file)
        return "".join(linecache.getlines(file))
