"""Each operator's kernel for the device, which most often is the CPU's kernel, run on twins.

PyTorch ships the table that its own kernels were registered from, `native_functions.yaml`. It says
which operators a GPU has, and which of them check that all their operands are on one device.
"""

import json
import re
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch
import yaml
from torch._C import DispatchKey
from torch.utils._pytree import tree_leaves

from gpulib.adapters.hooks import after_import
from gpulib.adapters.memory import emulator
from gpulib.adapters.ordering import order
from gpulib.adapters.refusals import refuse
from gpulib.adapters.torch import attention, exactness, kernels, rules, unwritten, uses
from gpulib.adapters.torch.allocator import check_host_error
from gpulib.adapters.torch.schemas import Operands, Operator, tensors_in
from gpulib.adapters.torch.storage import Twins
from gpulib.faults import Fault
from gpulib.runtime.cache import cache_path, read_cached, write_cached
from gpulib.runtime.lines import locate, user_site

LAYOUTS = ("", "Sparse", "SparseCsr", "NestedTensor", "Quantized")  # each has a CPU and a CUDA key

# Besides views, these reach a tensor's values only through other operators, or not at all. So the
# CPU's kernel serves as it is.
_DENSE_STRUCTURE = re.compile(r"set_\.source_(Storage|Tensor)|is_set_to|native_dropout")
_OTHER_STRUCTURE = re.compile(
    r"(copy\w*|_to_copy|clone|empty\w*|\w*resize\w*|\w+_with_dims\w*|_nested_tensor_s\w+|_nnz"
    r"|sparse_dim|dense_dim|_dim[IV]|is_coalesced|_coalesced_)(\.\w+)?"
)
_NOT_ON_HOST = re.compile(
    r"""for 'ComplexHalf'|"max_unpool.d" not impl|sampled_addmm: .* got (Half|BF)"""
    r"|is not implemented on the CPU|is only supported on CUDA"
)
_BAD_INDEX = re.compile(
    r"index out of range in self|(index|Target) -?\d+ is out of bounds|tried to access index"
)
_FATAL = "An index is out of range. A GPU asserts, and then no `except` lets the process go on."
# A CUDA build has kernels in these namespaces too, which would reach for a real GPU.
_PREBUILT = ("symm_mem", "quantized", "quantization", "fsdp")
_HOST_AUTOCAST = torch._C.DispatchKeySet(DispatchKey.AutocastCPU)
_CPU = torch.device("cpu")

# Each is called before an operation, with its name, its inputs' twins and those that it may write.
# What it returns is called afterwards, with the outputs.
observers: list[Callable[[str, list[Any], list[Any]], Callable[[list[Any]], None]]] = []

_has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key


class HostKernel:
    """Runs an operator on twins, with `function` if the CPU has no kernel that will do."""

    def __init__(self, name: str, checks: bool, function: Callable[..., Any] | None = None) -> None:
        self._name, self._checks, self._function = name, checks, function

    @cached_property
    def op(self) -> Operator:
        return Operator(self._name, self._checks)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        op = self.op
        operands = dict(zip(op.parameters, args, strict=False), **kwargs)
        with torch._C.DisableTorchFunction(), torch._C._ExcludeDispatchKeyGuard(_HOST_AUTOCAST):
            torch.cuda._lazy_init()
            rules.check(op, operands)
            if op.name in uses.WAITING:
                emulator().raise_fault()
            note_results = unwritten.before(op, operands)
            try:
                results = self._run(operands)
            except (IndexError, RuntimeError) as error:
                check_host_error(error)
                if _BAD_INDEX.search(str(error)):
                    line = locate(user_site())
                    emulator().warn(Fault("device_assert", _FATAL, None, op.name, python_line=line))
                if _NOT_ON_HOST.search(str(error)):
                    refuse(f"PyTorch's {op.name} for this type or option, which only a GPU has,")
                raise
            note_results(results)
            if order.is_following:
                uses.note_operation(op, operands, results)
            if op.name in uses.WAITING:
                emulator().raise_fault()  # it may itself have raced
            return results

    def _run(self, operands: Operands) -> Any:
        op, twins = self.op, Twins()
        on_host = operands | {n: twins.on_host(operands[n]) for n in op.tensors if n in operands}
        _numbers_to_tensors(op, on_host)
        if on_host.get("device") is not None:
            on_host["device"] = _CPU
        if op.is_random:
            on_host["generator"] = kernels.host_generator(operands.get("generator"))
        written = [twin for _, twin in tensors_in(on_host, op.written)]
        endings = [see(f"aten.{op.name}", _inputs(op, on_host), written) for see in observers]
        function = self._function or exactness.follow_scaling(op, operands, on_host)
        results = exactness.run(op, function, on_host)
        for end in endings:
            end(written or ([results] if type(results) is torch.Tensor else tree_leaves(results)))
        given = tensors_in(operands, op.written), tensors_in(on_host, op.written)
        for (_, tensor), (_, twin) in zip(*given, strict=True):
            if tensor.is_cuda:
                twins.update(tensor, twin)
        if op.written and op.schema.returns and op.schema.returns[0].alias_info:
            outputs = tuple(operands[name] for name in op.outs or op.written[:1])
            return outputs if len(outputs) > 1 else outputs[0]
        return twins.on_device(results)


def _inputs(op: Operator, operands: Operands) -> list[Any]:
    return tree_leaves([value for name, value in operands.items() if name not in op.outs])


def _numbers_to_tensors(op: Operator, operands: Operands) -> None:
    """For the 2 in `x % 2`, PyTorch has made a tensor, which reaches Python as a number again."""
    for name in op.tensors:
        number = operands.get(name)
        if isinstance(number, int | float | complex) and not op.takes_numbers:
            other = next((tensor for _, tensor in tensors_in(operands, op.tensors)), number)
            wide = torch.float64 if isinstance(number, float) else None
            operands[name] = torch.tensor(number, dtype=wide).to(torch.result_type(other, number))


def _refuse(name: str, /, *args: Any, **kwargs: Any) -> None:
    refuse(f"PyTorch's {name}, which has no CPU version,")


def _gpu_operators() -> Iterator[tuple[str, str, bool, bool]]:
    """Each GPU kernel's operator and layout, if it gives a view, and if it checks devices."""
    table = files("torchgen").joinpath("packaged/ATen/native/native_functions.yaml")
    entries = yaml.load(table.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    by_name = {entry["func"].partition("(")[0]: entry for entry in entries}
    for name, entry in by_name.items():
        # `add` and `add_` get their kernels from `add.out`.
        delegate = by_name.get(entry.get("structured_delegate"), entry)
        keys = {key for keys in entry.get("dispatch", ()) for key in re.split(r",\s*", keys)}
        if "ufunc_inner_loop" in delegate or re.search(r"\bCUDA", str(delegate.get("dispatch"))):
            keys.add("CUDA")
        is_view = bool(re.search(r"-> Tensor\(\w\)", entry["func"]))
        for layout in LAYOUTS:
            if f"{layout}CUDA" in keys:
                yield name, layout, is_view, entry.get("device_check") != "NoCheck"


@cache
def _library(namespace: str) -> Any:
    """Not a `torch.library.Library`, which would forbid the user's own kernel for an operator."""
    return torch._C._dispatch_library("IMPL", namespace, "")


def register(name: str, key: str, kernel: Callable[..., Any]) -> None:
    _library(name.partition("::")[0]).impl(name, getattr(DispatchKey, key), kernel, False)


def _serve(name: str, layout: str, is_view: bool, checks: bool) -> None:
    full_name, key, host_key = f"aten::{name}", f"{layout}CUDA", f"{layout}CPU"
    structure = _OTHER_STRUCTURE if layout else _DENSE_STRUCTURE
    if layout == "Quantized" or re.match(r"quantize_per|_make_per", name):
        register(full_name, key, partial(_refuse, f"quantized {full_name}"))
    elif is_view or structure.fullmatch(name):
        torch.ops.gpulib.share_kernel(name, key, host_key)
    elif _has_kernel(full_name, host_key):
        register(full_name, key, HostKernel(full_name, checks))
    elif _has_kernel(full_name, "CompositeImplicitAutograd"):
        torch.ops.gpulib.share_kernel(name, key, host_key)
        torch.ops.gpulib.share_kernel(name, "AutogradCUDA", host_key)
    elif torch._C._dispatch_has_computed_kernel_for_dispatch_key(full_name, host_key):
        torch.ops.gpulib.share_kernel(name, key, host_key)  # it is made of other operators
    else:
        register(full_name, key, partial(_refuse, full_name))


def _serve_torchvision(module: Any) -> None:
    for name in torch._C._dispatch_get_registrations_for_dispatch_key("CPU"):
        if name.startswith("torchvision::"):
            register(name, "CUDA", HostKernel(name, True))


def adapt() -> None:
    path = cache_path("torch", Path(__file__).read_bytes(), torch.version.git_version)
    if (table := read_cached(path)) is None:
        write_cached(path, table := json.dumps(list(_gpu_operators())).encode())
    for name, layout, is_view, checks in json.loads(table):
        if layout or name not in ("empty.memory_format", "empty_strided"):  # `device.cpp` has those
            _serve(name, layout, is_view, checks)
    for name, function in (kernels.ON_TWINS | attention.ON_TWINS).items():
        register(f"aten::{name}", "CUDA", HostKernel(f"aten::{name}", True, function))
    for name, kernel in (kernels.ON_DEVICE | attention.ON_DEVICE | kernels.DIFFERENTIABLE).items():
        register(f"aten::{name}", "CUDA", kernel)
    for name, kernel in kernels.DIFFERENTIABLE.items():
        register(f"aten::{name}", "AutogradCUDA", kernel)
    for name in torch._C._dispatch_get_registrations_for_dispatch_key("CUDA"):
        if name.partition("::")[0] in _PREBUILT:
            register(name, "CUDA", partial(_refuse, name))
    after_import("torchvision", _serve_torchvision)
