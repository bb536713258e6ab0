"""Compiles traced functions for this processor, and loads them. They stay loaded.

A function is known by a hash of its IR. So two that come out alike are compiled once, and no
change to the emulator can meet stale code on disk.
"""

import ctypes
import hashlib
import threading
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, NamedTuple

from gpulib.emulator.native.control import give
from gpulib.emulator.native.ir import Function, Traced, emit, statement, traced, writing
from gpulib.emulator.values import I64

# Given a key and what makes its bytes, gives those bytes. The runtime puts its disk cache here.
Cache = Callable[[tuple[str, ...], Callable[[], bytes]], bytes]

_lock = threading.RLock()


class Compiled(NamedTuple):
    symbol: str
    address: int


class Compiler:
    cached: Cache = staticmethod(lambda key, make: make())

    def __init__(self) -> None:
        import llvmlite
        from llvmlite import binding  # it takes long to import, and only a launch needs it

        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        self.llvm, self.triple = binding, binding.get_process_triple()
        self.cpu = binding.get_host_cpu_name()
        self.features = binding.get_host_cpu_features().flatten()
        # A cache may be shared with machines that have other processors.
        self.host = llvmlite.__version__, self.triple, self.cpu, self.features
        self.target = self.new_target()
        self.engine = binding.create_mcjit_compiler(binding.parse_assembly(""), self.new_target())
        self.loaded: dict[str, Compiled] = {}

    def new_target(self) -> Any:
        target = self.llvm.Target.from_triple(self.triple)
        return target.create_target_machine(cpu=self.cpu, features=self.features, opt=1, jit=True)

    def load(self, function: Function, arguments: int, quickly: bool) -> Compiled:
        digest = hashlib.sha256(function.text("f", arguments).encode()).hexdigest()
        symbol = f"gpulib_{digest[:32]}"
        if symbol not in self.loaded:
            code = Compiler.cached(
                (symbol, *self.host),
                lambda: self.compile(function.text(symbol, arguments), quickly),
            )
            self.engine.add_object_file(self.llvm.ObjectFileRef.from_data(code))
            self.engine.finalize_object()
            self.loaded[symbol] = Compiled(symbol, self.engine.get_function_address(symbol))
        return self.loaded[symbol]

    def compile(self, text: str, quickly: bool) -> bytes:
        module = self.llvm.parse_assembly(text)
        module.triple, module.data_layout = self.triple, str(self.target.target_data)
        module.verify()
        self.optimise(module, quickly)
        return self.target.emit_object(module)

    def optimise(self, module: Any, quickly: bool) -> None:
        if not hasattr(self.llvm, "create_pass_builder"):
            return  # a worker may have been given a very old llvmlite on purpose
        options = self.llvm.create_pipeline_tuning_options(speed_level=1)
        builder = self.llvm.create_pass_builder(self.target, options)
        passes = self.llvm.create_new_module_pass_manager()
        if quickly and hasattr(passes, "add_sroa_pass"):  # llvmlite 0.44 has not
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
        else:
            passes = builder.getModulePassManager()
        passes.run(module, builder)


_compiler = cache(Compiler)


def compile_function(body: Callable[..., Any], arguments: int, quickly: bool = False) -> Compiled:
    """`body` takes so many 64-bit integers, and returns one or None.

    With `quickly`, its variables are put into registers, and no more. That halves the wait.
    """
    with _lock:
        writing.append(Function())
        try:
            result = body(*(Traced(f"%a{n}", I64) for n in range(arguments)))
            give(0 if result is None else result)
            statement("unreachable")
        finally:
            function = writing.pop()
        return _compiler().load(function, arguments, quickly)


def call(function: Any, *arguments: Any) -> Any:
    """Call a compiled function, or the one at a traced address."""
    signature = ", ".join(["i64"] * len(arguments))
    if isinstance(function, Compiled):
        callee = f"@{function.symbol}"
        writing[-1].declarations[f"declare i64 {callee}({signature}) nounwind"] = None
    else:
        callee = emit(f"inttoptr {function} to i64 ({signature})*", I64).name
    values = ", ".join(str(traced(argument, I64)) for argument in arguments)
    return emit(f"call i64 {callee}({values})", I64)


def routine(body: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function once and call it, where a plain one is written out at each use.

    Its arguments are integers, and traced records.
    """
    compiled: list[Compiled] = []

    @wraps(body)
    def call_it(*arguments: Any) -> Any:
        kinds = [getattr(argument, "_kind", None) for argument in arguments]

        def with_records(*values: Any) -> Any:
            pairs = zip(kinds, values, strict=True)
            return body(*(kind.at(value) if kind else value for kind, value in pairs))

        if not compiled:
            compiled.append(compile_function(with_records, len(arguments)))
        pairs = zip(kinds, arguments, strict=True)
        return call(compiled[0], *(value.address if kind else value for kind, value in pairs))

    return call_it


def callable_from_python(body: Callable[..., Any]) -> Callable[..., int]:
    """Compile a function of integers at its first call. It keeps the GIL while it runs."""
    arguments = body.__code__.co_argcount
    signature = ctypes.PYFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * arguments)
    compiled = cache(lambda: signature(compile_function(body, arguments).address))
    return wraps(body)(lambda *values: compiled()(*values))
