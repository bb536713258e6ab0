"""Triton on the emulator, through a driver of the kind that Triton's own back ends have.

Triton specialises, compiles and autotunes as it always does. Only the last step differs: the
launcher takes the PTX that Triton made, and starts it on the emulator.
"""

import struct
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial, wraps
from io import BytesIO
from math import inf, prod
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import ml_dtypes
import numpy as np
import torch
import triton
import triton.testing
from elftools.elf.elffile import ELFFile
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia import driver as nvidia
from triton.runtime import _allocation
from triton.runtime.cache import get_cache_manager

from gpulib.adapters import gpu, inductor
from gpulib.adapters.memory import emulator
from gpulib.adapters.ordering import order
from gpulib.adapters.refusals import refuse, unserved
from gpulib.adapters.torch import storage
from gpulib.emulator.gpus import GPUS, Gpu, warps_that_fit, which_would
from gpulib.emulator.tensor_map import HOST_KINDS, SWIZZLES, TensorMap
from gpulib.runtime.backends.protocol import Backend
from gpulib.runtime.compilers.ptxas import Resources
from gpulib.runtime.entry import pack_parameters
from gpulib.runtime.launch import (
    MAX_THREADS,
    ArrayArgument,
    Launch,
    about_shared,
    check_geometry,
)
from gpulib.runtime.loading import KernelDescription, load
from gpulib.runtime.source import Source

TARGET = GPUTarget("cuda", gpu.MODEL.capability, 32)
FLOATS = {
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp32": np.float32,
    "f32": np.float32,
    "fp64": np.float64,
}
WORDING = {"__syncwarp() or ": "", "__syncthreads()": "tl.debug_barrier()"}


class PtxValue(NamedTuple):
    """The value for one parameter of the PTX."""

    name: str
    type: str  # Triton's: "*fp32" for a pointer, "i32", "fp16"
    value: Any


def flatten_arguments(
    signature: dict[str, Any], args: Sequence[Any], layouts: Iterator[Any]
) -> Iterator[PtxValue]:
    """Leave out the constants, and take tuples and tensor descriptors apart, as Triton does.

    `layouts` has what the compiler chose for each descriptor, on a GPU with TMA.
    """
    for (name, kind), value in zip(signature.items(), args, strict=False):
        if isinstance(kind, tuple):
            parts = {f"{name}[{index}]": part for index, part in enumerate(kind)}
            yield from flatten_arguments(parts, value, layouts)
        elif kind.startswith("tensordesc"):
            layout = next(layouts, None)
            first, *numbers = _descriptor_parts(value, layout)
            yield (
                PtxValue(name, "map", (first, value.base)) if layout else PtxValue(name, "*", first)
            )
            yield from (PtxValue(name, "i64", number) for number in numbers)
        elif kind != "constexpr":
            yield PtxValue(str(name), kind, value)


def _descriptor_parts(descriptor: Any, layout: Any) -> list[Any]:
    if layout:
        return nvidia.make_tensordesc_arg(descriptor, layout)
    if hasattr(triton.backends.driver, "decompose_descriptor"):  # from Triton 3.8
        return triton.backends.driver.decompose_descriptor(descriptor)
    return nvidia.make_tensordesc_arg(descriptor, None)


def describe(name: str, ptx: str, backend: Backend, **options: Any) -> KernelDescription:
    module = load(Source(ptx, f"{name}.ptx", compiler=None), backend)
    return KernelDescription(module, name, wording=WORDING, **options)


def _array(argument: PtxValue, position: int) -> ArrayArgument:
    value = argument.value
    if value is None or isinstance(value, int):
        return ArrayArgument(argument.name, value or 0)
    tensor = getattr(value, "base", value)  # what `triton.reinterpret` wraps
    if not isinstance(tensor, torch.Tensor):
        address = value.data_ptr()
        if emulator().reaches(address):
            return ArrayArgument(argument.name, address)
    elif tensor.is_cuda or tensor.is_pinned() or not tensor.numel():
        size, dtype = tensor.element_size(), str(tensor.dtype).removeprefix("torch.")
        strides = tuple([size * stride for stride in tensor.stride()])
        address = tensor.data_ptr()
        return ArrayArgument(argument.name, address, dtype, tuple(tensor.shape), size, strides)
    raise ValueError(
        f"Pointer argument (at {position}) cannot be accessed from Triton (cpu tensor?). "
        f"Pass {argument.name}.cuda()."
    )


class Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self.source, self.metadata = source, metadata

    @cached_property
    def kernel(self) -> KernelDescription:
        name = self.source.name[:150]  # as Triton names its cache's files
        cached = get_cache_manager(self.metadata.hash).get_file
        kernel = describe(
            self.metadata.name,
            Path(cached(f"{name}.ptx")).read_text("utf-8"),
            emulator(),
            cooperative=self.metadata.launch_cooperative_grid,
            resources=_resources(Path(cached(f"{name}.cubin")).read_bytes()),
        )
        kernel.users_lines = partial(inductor.users_lines, self.source.fn.fn.__code__.co_filename)
        return kernel

    def __call__(
        self,
        x: int,
        y: int,
        z: int,
        stream: int,
        function: Any,
        packed_metadata: Any,
        launch_metadata: Any,
        enter_hook: Any,
        exit_hook: Any,
        *args: Any,
    ) -> None:
        if enter_hook is not None:
            enter_hook(launch_metadata)
        if x * y * z > 0:
            grid = x * self.metadata.num_ctas, y, z
            scratch = self._scratch(grid, stream)  # it must live until the launch has ended
            order.launch(self.prepare(grid, args, scratch), stream or 0)
        if exit_hook is not None:
            exit_hook(launch_metadata)

    def _scratch(self, grid: tuple[int, int, int], stream: int) -> Any:
        size = prod(grid) * self.metadata.global_scratch_size
        if not size:
            return None
        return _allocation._allocator.get()(size, self.metadata.global_scratch_align, stream)

    def prepare(self, grid: Any, args: Sequence[Any], scratch: Any = None) -> Launch:
        layouts = iter(getattr(self.metadata, "tensordesc_meta", None) or ())
        slots, arrays = self.kernel.slots, []
        values: list[int | bytes] = []
        arguments = [*flatten_arguments(self.source.signature, args, layouts)]
        if scratch is not None:
            arguments.append(PtxValue("global_scratch", "*", scratch))
        for position, argument in enumerate(arguments):
            _, kind, value = argument
            if kind[0] == "*":
                arrays.append(_array(argument, position))
                values.append(arrays[-1].address)
            elif kind == "map":
                arrays.append(_array(argument._replace(value=value[1]), position))
                values.append(value[0])
            elif kind in FLOATS:
                with np.errstate(over="ignore"):
                    values.append(FLOATS[kind](float(value)).tobytes())
            else:
                values.append(int(value))
        # Triton ends each kernel's parameters with pointers to scratch memory, which may be null.
        params = pack_parameters(slots, [*values, 0, 0][: len(slots)])
        threads = TARGET.warp_size * self.metadata.num_warps
        grid, block, shared = check_geometry(self.kernel, grid, threads, self.metadata.shared)
        cluster = self.metadata.num_ctas, 1, 1
        return Launch(self.kernel, grid, block, params, shared, arrays=arrays, cluster=cluster)


class Utilities:
    """What Triton, and kernels that size their grids by occupancy, ask of the driver."""

    set_printf_fifo_size = unload_module = staticmethod(gpu.ignore)

    def get_device_properties(self, index: int) -> dict[str, int]:
        return {
            "max_shared_mem": gpu.SHARED_WITH_OPT_IN,
            "max_num_regs": gpu.REGISTERS,
            "multiprocessor_count": gpu.MULTIPROCESSORS,
            "warpSize": TARGET.warp_size,
        }

    def load_binary(self, name: str, cubin: bytes, shared: int, index: int) -> tuple[Any, ...]:
        """The module, the function, its registers, its spills and its most threads."""
        registers, local_bytes, _ = _resources(cubin)
        threads = min(32 * warps_that_fit(registers), MAX_THREADS)
        return name, name, registers, local_bytes // 4, threads

    def fill_tma_descriptor_tiled(
        self,
        address: int,
        swizzle: int,
        itemsize: int,
        kind: int,
        box: Sequence[int],
        shape: Sequence[int],
        strides: Sequence[int],
        fills_nan: int = 0,
    ) -> bytes:
        steps, in_bytes = [1] * len(box), [itemsize * stride for stride in strides[-2::-1]]
        sizes = shape[::-1], in_bytes, box[::-1], steps
        tensor = TensorMap(address, HOST_KINDS[kind], *sizes, SWIZZLES[swizzle], bool(fills_nan))
        try:
            return tensor.packed()
        except ValueError as error:
            raise RuntimeError(f"Triton Error [CUDA]: {error}") from None

    fill_tma_descriptor = fill_tma_descriptor_tiled  # its name before Triton 3.7

    def __getattr__(self, name: str) -> Any:
        return unserved(f"Triton's driver.utils.{name}")


def _resources(cubin: bytes) -> Resources:
    """A cubin's `.nv.info` has records of a format, an attribute, a size, and then the value."""
    section: Any = ELFFile(BytesIO(cubin)).get_section_by_name(".nv.info")
    info = section.data()
    # EIATTR_REGCOUNT and EIATTR_FRAME_SIZE. Each holds a symbol, and then its number.
    starts = (info.index(bytes([4, attribute, 8, 0])) for attribute in (0x2F, 0x11))
    return Resources(*(struct.unpack_from("<I", info, start + 8)[0] for start in starts))


class Driver(nvidia.CudaDriver):
    def __init__(self) -> None:
        self.utils, self.launcher_cls = Utilities(), Launcher
        self.get_device_capability = lambda index=None: gpu.COMPUTE_CAPABILITY
        self.get_current_stream = lambda index=None: torch._C._cuda_getCurrentRawStream(0)
        self.get_current_device = lambda: 0
        self.set_current_device = gpu.check_device

    def get_benchmarker(self) -> Callable[..., Any]:
        return _try_config


def _try_config(launch: Callable[[], Any], *, quantiles: Sequence[float], **options: Any) -> Any:
    """Each of the autotuner's configurations is checked once. They tie, so the first one wins."""
    launch()
    order.host_waits_for_all()  # as a benchmark does
    return [1.0 for _ in quantiles]


def do_bench(
    fn: Callable[[], Any],
    warmup: int = 25,
    rep: int = 100,
    grad_to_none: Any = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """Runs `fn` once. More runs would check nothing more, and time only the emulator."""
    started = time.perf_counter()
    fn()
    gpu.synchronize()
    milliseconds = 1000 * (time.perf_counter() - started)
    if quantiles is not None and len(quantiles) > 1:
        return [milliseconds for _ in quantiles]
    return [milliseconds] if return_mode == "all" else milliseconds


class CublasLt:
    """Triton's binding of cuBLAS, which gives the reference in tests of a product."""

    def __init__(self, workspace: torch.Tensor) -> None:
        pass

    def matmul(self, a: torch.Tensor, b_transposed: torch.Tensor, out: torch.Tensor) -> None:
        out.copy_(a.float() @ b_transposed.float().T)

    def __getattr__(self, name: str) -> Any:
        return unserved(f"Triton's CublasLt.{name}")


def _adapt_autotuner() -> None:
    """Serve the option `autotune`. A configuration that does not fit the GPU does not count."""
    autotuner = triton.runtime.Autotuner
    prune, bench = autotuner.prune_configs, autotuner._bench
    checked, repeated = WeakKeyDictionary[Any, int](), WeakSet[Any]()

    @wraps(prune)
    def prune_and_begin(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        checked[tuner] = 0  # it is called once for each new key
        return prune(tuner, *args, **kwargs)

    @wraps(bench)
    def bench_or_leave_out(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        limit, count = emulator().options.autotune, checked.get(tuner, 0)
        if limit is not None and count >= limit:
            emulator().configs_left_out += 1
            return [inf, inf, inf]  # as for one that does not fit
        timing = bench(tuner, *args, **kwargs)
        if not np.isinf(timing).any():
            checked[tuner] = count + 1
            if tuner not in repeated:
                repeated.add(tuner)
                _try_again(tuner, tuner.nargs | kwargs, partial(bench, tuner, *args, **kwargs))
        return timing

    autotuner.prune_configs, autotuner._bench = prune_and_begin, bench_or_leave_out
    # The ties must not be stored where a real GPU would find them.
    autotuner.check_disk_cache = lambda tuner, key, configs, benchmark: benchmark()


def _try_again(tuner: Any, arguments: dict[str, Any], trial: Callable[[], Any]) -> None:
    """On a GPU each configuration runs many times. Run one twice, to see whether that matters."""
    on_device = {name: x for name, x in arguments.items() if getattr(x, "is_cuda", False)}
    memory = {name: storage.buffer_of(tensor).host for name, tensor in on_device.items()}
    before = {name: host.copy() for name, host in memory.items()}
    trial()
    changed = [name for name in memory if not np.array_equal(memory[name], before[name])]
    if not changed:
        return
    function = tuner.base_fn
    message = (
        f"the autotuner launches `{function.__name__}` many times with the same arguments, and "
        f"each launch changes `{'`, `'.join(changed)}` again. So the first call's result is wrong. "
        f"Give triton.autotune reset_to_zero={changed} or restore_value={changed}."
    )
    code = function.__code__
    warnings.warn_explicit(message, RuntimeWarning, code.co_filename, code.co_firstlineno)


def _refuse_newer_features() -> None:
    """A kernel that compiles only for a newer GPU is not wrong, so it is refused."""
    compile_kernel = triton.compiler.compile

    @wraps(compile_kernel)
    def compile_or_refuse(src: Any, target: Any = None, options: Any = None, **rest: Any) -> Any:
        try:
            return compile_kernel(src, target, options, **rest)
        except triton.TritonError as error:
            newer = [each for each in GPUS.values() if each.capability > TARGET.arch]
            tried = newer if target in (None, TARGET) else []
            able = [each for each in tried if _compiles_for(each, src, options or {})]
            if not able:
                raise
            reason = str(error).strip().splitlines()[-1]
        what = (
            f"the kernel `{src.name}`, which needs a newer GPU than {gpu.MODEL.title} ({reason}),"
        )
        refuse(what, f"{which_would('take it', lambda other: other in able)}.")

    def _compiles_for(other: Gpu, src: Any, options: dict[str, Any]) -> bool:
        kept = {name: options[name] for name in ("num_warps", "num_stages") if name in options}
        try:
            compile_kernel(src, GPUTarget("cuda", other.capability, TARGET.warp_size), kept)
        except triton.TritonError:
            return False
        return True

    triton.compile = triton.compiler.compile = compile_or_refuse


def _name_larger_gpus() -> None:
    """Triton itself refuses a kernel that needs too much shared memory."""
    words = triton.OutOfResources.__str__

    def with_others(error: Any) -> str:
        if error.name != "shared memory":
            return words(error)
        return f"{words(error)} {about_shared(error.required, gpu.MODEL)}"

    triton.OutOfResources.__str__ = with_others


def _keep_files_apart() -> None:
    """Triton's cache ignores a kernel's file, so a copy's lines would name the original."""
    source_hash = triton.compiler.ASTSource.hash

    @wraps(source_hash)
    def hash_with_file(source: Any) -> str:
        return f"{source_hash(source)}-{source.fn.fn.__code__.co_filename}"

    triton.compiler.ASTSource.hash = hash_with_file


def adapt() -> None:
    # Each of these settings would leave the emulator without a kernel, its PTX, or its lines.
    triton.knobs.runtime.interpret = False
    triton.knobs.compilation.store_binary_only = False
    triton.knobs.compilation.disable_line_info = False
    triton.runtime.driver._default = driver = Driver()
    triton.runtime.driver.set_active(driver)
    triton._C.libtriton.nvidia.cublas.CublasLt = CublasLt
    triton.testing.do_bench = do_bench
    triton.testing.do_bench_cudagraph = unserved("a CUDA graph (triton.testing.do_bench_cudagraph)")
    _adapt_autotuner()
    _refuse_newer_features()
    _name_larger_gpus()
    _keep_files_apart()
