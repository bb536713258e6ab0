"""Whose kernel a launch is, which arrays it was given, and how the emulator can get its code.

The driver knows a launch as a function's handle and some bytes. The rest is found in the Python
calls under way: Triton's and Numba's frames hold the kernel and its arguments.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from gpulib.adapters import inductor
from gpulib.adapters.cupy.compiling import cupy_source
from gpulib.adapters.origins import calling_sites, find_origins
from gpulib.capture.launch import KernelCode
from gpulib.emulator.gpus import chosen_gpu
from gpulib.faults import Line
from gpulib.runtime.launch import ArrayArgument, Launch
from gpulib.runtime.lines import Site
from gpulib.runtime.loading import plain_name
from gpulib.runtime.naming import array_arguments
from gpulib.runtime.source import Source
from gpulib.watch import cpp, cupy_calls
from gpulib.watch.cupy_calls import CupyCall

_LAUNCHER_DEPTH = 20  # frames between a callback and the library's own launch method


class UsersLaunch(NamedTuple):
    """A launch of a kernel that is not gpulib's, CuPy's or PyTorch's own."""

    name: str
    arrays: Callable[[], list[ArrayArgument]]
    code: Callable[[], KernelCode | None]  # may compile; None if only machine code is known
    is_written_out: bool = False  # as CUDA or PTX, and not generated from the user's Python


class Autotuner(NamedTuple):
    site: Site
    resets: bool  # it has `reset_to_zero` or `restore_value`


def identify(launch: Launch | None, call: Any, symbol: str | None) -> UsersLaunch | None:
    """The launch that this thread is making now. The arguments are as a probe gets them."""
    if launch:
        if launch.kernel.is_library:
            return None
        arrays = partial(_arrays_of_launch, launch)
        code = partial(KernelCode.of, launch.kernel)
        # An adapter lists the arrays of a kernel that a library has generated.
        # What C++ launches cannot be mended without its launcher, so that is not taken alone.
        is_written_out = launch.arrays is None and not launch.kernel.module.is_from_cpp
        return UsersLaunch(launch.kernel.name, arrays, code, is_written_out)
    if cupy_call := cupy_calls.current():
        return _of_cupy(cupy_call, call.function)
    if "triton" in sys.modules or "numba" in sys.modules:
        for frame in _frames(_LAUNCHER_DEPTH):
            if frame.f_code.co_qualname == "JITFunction.run":
                return _of_triton(frame.f_locals)
            if frame.f_code.co_qualname == "_Kernel.launch":
                return _of_numba(frame.f_locals["self"], frame.f_locals["args"])
            if frame.f_code.co_name == "launcher" and "bin" in frame.f_globals:  # Inductor's
                return _of_triton({"kernel": frame.f_globals["bin"], "bound_args": frame.f_locals})
    if symbol and (library := cpp.users_library()):
        find_code = partial(cpp.code_of, library, symbol, calling_sites())
        return UsersLaunch(plain_name(symbol), list, find_code)
    return None


def autotuner() -> Autotuner | None:
    """Triton's autotuner, if it is making this launch to time it."""
    if "triton" not in sys.modules:
        return None
    for frame in _frames(3 * _LAUNCHER_DEPTH):
        if frame.f_code.co_qualname == "Autotuner._bench":
            tuner = frame.f_locals["self"]
            code = tuner.base_fn.__code__
            resets = bool(tuner.reset_to_zero or tuner.restore_value or tuner.user_defined_pre_hook)
            return Autotuner((code.co_filename, code.co_firstlineno), resets)
    return None


def raw_kernel_code(call: CupyCall) -> KernelCode | None:
    kernel = call.kernel
    if not kernel.code:  # a module that was loaded from a file of machine code
        return None
    # An `extern "C"` name needs no name expression, and a mangled one cannot be given as one.
    names = (call.name,) if kernel.name != call.name else ()
    source = cupy_source(kernel.code, call.name, kernel.options, names, kernel.backend)
    origins = find_origins(kernel.code, call.sites)
    return KernelCode(call.name, source, None, origins, kernel.enable_cooperative_groups)


def _frames(most: int) -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and most:
        yield frame
        frame, most = frame.f_back, most - 1


def _arrays_of_launch(launch: Launch) -> list[ArrayArgument]:
    return [array for array in array_arguments(launch) if array.dtype]


def _of_cupy(call: CupyCall, function: int) -> UsersLaunch | None:
    bare = replace(call, args=())  # `code` may be kept, and must not keep the arrays alive
    if call.is_raw:
        named = [(f"argument {number}", value) for number, value in enumerate(call.args, 1)]
        return UsersLaunch(call.name, partial(_arrays, named), partial(raw_kernel_code, bare), True)
    if function not in cupy_calls.generated:
        return None
    names = [parameter.name for parameter in (*call.kernel.in_params, *call.kernel.out_params)]
    arrays = partial(_arrays, list(zip(names, call.args, strict=False)))
    return UsersLaunch(call.name, arrays, partial(_generated_code, bare, function))


def _generated_code(call: CupyCall, function: int) -> KernelCode:
    code, options = cupy_calls.generated[function]
    origins: dict[int, Line] = {}
    for part in ("preamble", "operation", "map_expr"):
        text = getattr(call.kernel, part, "").removesuffix(";")
        if text.strip() and text in code:
            lines_before = code[: code.rindex(text)].count("\n")
            found = find_origins(text, call.sites)
            origins |= {lines_before + number: line for number, line in found.items()}
    return KernelCode(call.name, cupy_source(code, call.name, options), None, origins)


def _of_triton(variables: dict[str, Any]) -> UsersLaunch | None:
    compiled, arguments = variables.get("kernel"), variables.get("bound_args")
    if not hasattr(compiled, "metadata") or arguments is None:  # a Triton that names them otherwise
        return None
    arrays = partial(_arrays, list(arguments.items()))
    return UsersLaunch(compiled.name, arrays, partial(_triton_code, compiled))  # type: ignore[union-attr]


def _triton_code(compiled: Any) -> KernelCode:
    import triton
    from triton.backends.compiler import GPUTarget

    kept = ("num_warps", "num_ctas", "num_stages", "debug", "enable_fp_fusion", "sanitize_overflow")
    options = {name: getattr(compiled.metadata, name) for name in kept}
    build = triton.compile(compiled.src, GPUTarget("cuda", chosen_gpu().capability, 32), options)
    source = Source(build.asm["ptx"], f"{build.name}.ptx", compiler=None)
    lines = tuple(inductor.users_lines(compiled.src.fn.fn.__code__.co_filename).items())
    return KernelCode(build.name, source, shared_mem=build.metadata.shared, users_lines=lines)


def _of_numba(kernel: Any, args: Any) -> UsersLaunch:
    code = kernel.py_func.__code__
    named = list(zip(code.co_varnames[: code.co_argcount], args, strict=False))
    return UsersLaunch(code.co_name, partial(_arrays, named), partial(_numba_code, kernel))


def _numba_code(kernel: Any) -> KernelCode:
    from numba import cuda

    from gpulib.emulator.ptx.parse import read_source

    cc = chosen_gpu().compute_capability
    ptx, _ = cuda.compile_ptx(kernel.py_func, kernel.argtypes, lineinfo=True, cc=cc, abi="numba")
    symbol = next(name for name, each in read_source(ptx).functions.items() if each.is_kernel)
    name = kernel.py_func.__name__
    source = Source(ptx, f"{name}.ptx", compiler=None)
    return KernelCode(name, source, symbol, cooperative=kernel.cooperative)


def _arrays(named: Iterable[tuple[str, Any]]) -> list[ArrayArgument]:
    return [array for name, value in named if (array := device_array(name, value))]


def device_array(name: str, value: Any) -> ArrayArgument | None:
    """`value`, if it is any library's array on a GPU."""
    if getattr(value, "is_cuda", False) and hasattr(value, "data_ptr"):
        itemsize = value.element_size()
        strides = tuple(step * itemsize for step in value.stride())
        dtype = str(value.dtype).removeprefix("torch.")
        return ArrayArgument(name, value.data_ptr(), dtype, tuple(value.shape), itemsize, strides)
    if not hasattr(type(value), "__cuda_array_interface__") or hasattr(value, "data_ptr"):
        return None
    interface, kind = value.__cuda_array_interface__, np.dtype(value.dtype)
    address, shape = interface["data"][0], tuple(interface["shape"])
    return ArrayArgument(name, address, str(kind), shape, kind.itemsize, interface.get("strides"))
