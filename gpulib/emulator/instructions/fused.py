"""A fused multiply-add, which NumPy lacks: a loop that LLVM compiles, called through ctypes."""

import ctypes
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpulib.emulator.values import Value, spread

WIDTH = 8  # elements at a time


class _Compiled(NamedTuple):
    engine: Any  # owns the machine code
    loops: dict[int, Any]  # by the size of a number


def _add_loop(module: Any, number: Any, size: int) -> None:
    """`void fmaSIZE(T* a, T* b, T* c, T* out, long count)`."""
    from llvmlite import ir

    word = ir.IntType(64)
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [word] * 5), f"fma{size}")
    *starts, count = function.args
    code = ir.IRBuilder(function.append_basic_block())

    def repeat(kind: Any, suffix: str, first: Any, width: int) -> Any:
        """Go on from element `first` while `width` more are left. Gives where it stopped."""
        fused = ir.Function(module, ir.FunctionType(kind, [kind] * 3), f"llvm.fma.{suffix}")
        before, test = code.block, function.append_basic_block()
        code.branch(test)
        code.position_at_end(test)
        index = code.phi(word)
        following = code.add(index, word(width))
        body, after = function.append_basic_block(), function.append_basic_block()
        code.cbranch(code.icmp_signed("<=", following, count), body, after)
        code.position_at_end(body)
        offset = code.mul(index, word(size))
        *sources, out = (code.inttoptr(code.add(at, offset), kind.as_pointer()) for at in starts)
        code.store(code.call(fused, [code.load(at, align=1) for at in sources]), out, align=1)
        code.branch(test)
        index.add_incoming(first, before)
        index.add_incoming(following, body)
        code.position_at_end(after)
        return index

    done = repeat(ir.VectorType(number, WIDTH), f"v{WIDTH}f{8 * size}", word(0), WIDTH)
    repeat(number, f"f{8 * size}", done, 1)
    code.ret_void()


@cache
def _compile() -> _Compiled:
    from llvmlite import binding, ir

    module = ir.Module()
    _add_loop(module, ir.FloatType(), 4)
    _add_loop(module, ir.DoubleType(), 8)
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features().flatten()
    machine = binding.Target.from_default_triple().create_target_machine(features=features)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine)
    engine.finalize_object()
    signature = ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 5)
    return _Compiled(engine, {n: signature(engine.get_function_address(f"fma{n}")) for n in (4, 8)})


def fma(a: Value, b: Value, c: Value) -> Value:
    """`a * b + c`, all float32 or all float64, rounded once."""
    if not a.shape == b.shape == c.shape:
        shape = np.broadcast(a, b, c).shape
        a, b, c = spread(a, shape), spread(b, shape), spread(c, shape)
    out = np.empty(a.shape, a.dtype)
    a, b, c = np.ascontiguousarray(a), np.ascontiguousarray(b), np.ascontiguousarray(c)
    loop = _compile().loops[out.itemsize]
    loop(_address(a), _address(b), _address(c), _address(out), out.size)
    return out[()]


def _address(array: np.ndarray) -> int:
    if array.flags.writeable and array.size:  # then this way takes a third of the time
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    return array.ctypes.data
