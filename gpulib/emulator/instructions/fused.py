"""A fused multiply-add for NumPy, which has none: a ufunc around a loop that LLVM compiles."""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numpy._core._multiarray_umath import _UFUNC_API

WIDTH = 8  # elements at a time, where all operands are contiguous

_kept: list[Any] = []  # the machine code and the tables, which NumPy only points to


def _inner_loop(module: Any, number: Any, size: int) -> None:
    """What NumPy calls: `(char** operands, long* count, long* strides, void* unused)`."""
    from llvmlite import ir

    word = ir.IntType(64)
    signature = ir.FunctionType(ir.VoidType(), [word.as_pointer()] * 4)
    function = ir.Function(module, signature, f"fma{size}")
    code = ir.IRBuilder(function.append_basic_block())
    starts, (count,), strides = (
        [code.load(code.gep(table, [word(n)])) for n in range(length)]
        for table, length in zip(function.args, (4, 1, 4), strict=False)
    )

    def repeat(kind: Any, suffix: str, first: Any, width: int) -> Any:
        """Go on from element `first` while `width` more are left. Gives where it stopped."""
        fma = ir.Function(module, ir.FunctionType(kind, [kind] * 3), f"llvm.fma.{suffix}")
        before, test = code.block, function.append_basic_block()
        code.branch(test)
        code.position_at_end(test)
        index = code.phi(word)
        following = code.add(index, word(width))
        body, after = function.append_basic_block(), function.append_basic_block()
        code.cbranch(code.icmp_signed("<=", following, limits[width]), body, after)
        code.position_at_end(body)
        *sources, out = (
            code.inttoptr(code.add(start, code.mul(index, stride)), kind.as_pointer())
            for start, stride in zip(starts, strides, strict=True)
        )
        code.store(code.call(fma, [code.load(at, align=1) for at in sources]), out, align=1)
        code.branch(test)
        index.add_incoming(first, before)
        index.add_incoming(following, body)
        code.position_at_end(after)
        return index

    limits = {1: count, WIDTH: count}
    for stride in strides:
        contiguous = code.icmp_signed("==", stride, word(size))
        limits[WIDTH] = code.select(contiguous, limits[WIDTH], word(0))
    done = repeat(ir.VectorType(number, WIDTH), f"v{WIDTH}f{8 * size}", word(0), WIDTH)
    repeat(number, f"f{8 * size}", done, 1)
    code.ret_void()


@cache
def fma() -> np.ufunc:
    """`a * b + c` in float32 or float64, rounded once."""
    from llvmlite import binding, ir

    module = ir.Module()
    _inner_loop(module, ir.FloatType(), 4)
    _inner_loop(module, ir.DoubleType(), 8)
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features().flatten()
    machine = binding.Target.from_default_triple().create_target_machine(features=features)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine)
    engine.finalize_object()

    pointer, whole, text = ctypes.c_void_p, ctypes.c_int, ctypes.c_char_p
    loops = (pointer * 2)(*map(engine.get_function_address, ("fma4", "fma8")))
    data, types = (pointer * 2)(), bytes(np.dtype(char).num for char in "ffffdddd")
    _kept.extend([engine, loops, data, types])
    # Entry 1 of NumPy's C interface for ufuncs is PyUFunc_FromFuncAndData.
    unwrap = ctypes.PYFUNCTYPE(ctypes.POINTER(pointer), ctypes.py_object, text)
    interface = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(_UFUNC_API, None)
    make = ctypes.PYFUNCTYPE(
        ctypes.py_object, pointer, pointer, text, *[whole] * 4, text, text, whole
    )
    return make(interface[1])(loops, data, types, 2, 3, 1, -1, b"fma", None, 0)
