"""`torch.compile`: Inductor's kernels are Triton's, and so reach the emulator as any other does.

What is left is to keep Inductor from going around Triton's launcher, or timing anything, and to
find the user's line behind each line that it generates. The last serves on a GPU too.
"""

import linecache
import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import wraps
from pathlib import Path
from traceback import walk_stack
from typing import Any, NamedTuple

from gpulib.adapters.hooks import after_import
from gpulib.adapters.memory import emulator
from gpulib.faults import Fault, Line
from gpulib.runtime.lines import Site, count_as_generated, is_users, locate

_FRAME = re.compile(r'File "(.*)", line (\d+), in (.*)')
_INDEXING = re.compile("index|embedding|gather|scatter|take")  # operators that Inductor asserts for
_BOUND = re.compile(r'device_assert.* < (\w+)"')
_CALLED = re.compile(r"(\w+)\(")
_SIGNS = {" / ": "div", " // ": "div", " % ": "remainder", " - ": "sub", " + ": "add", " * ": "mul"}


class _Operation(NamedTuple):
    """One of the operators that were fused into a kernel."""

    name: str  # such as "sqrt"
    site: Site  # the innermost of the user's lines
    root: tuple[str, str]  # the file and the name of the function that was compiled
    bounds: list[str]  # the size of each axis that it takes indices for


# By the text of a kernel. Several functions may have compiled to the same one.
_fusions: defaultdict[str, list[list[_Operation]]] = defaultdict(list)


def follow_lines(recompile: bool = True) -> None:
    """Take no generated file for the user's. With `recompile`, note each kernel's lines."""
    after_import("torch._inductor.codecache", _note_folder)
    after_import("torch._dynamo.trace_rules", _leave_gpulib_alone)
    if recompile:
        after_import("torch._inductor.codegen.triton", _note_fusions)
        after_import("torch._inductor.config", _compile_here)
        after_import(
            "torch._functorch.config", lambda it: setattr(it, "enable_autograd_cache", False)
        )


def _compile_here(config: Any) -> None:
    """A graph from a cache has no lines. Triton's own cache still keeps the compiled kernels."""
    config.fx_graph_cache = config.use_static_cuda_launcher = False
    config.compile_threads = 1


def _note_folder(codecache: Any) -> None:
    count_as_generated(os.path.join(codecache.cache_dir(), ""))


def _note_fusions(module: Any) -> None:
    define = module.TritonScheduling.define_kernel

    @wraps(define)
    def define_and_note(scheduling: Any, code: str, nodes: Sequence[Any], *rest: Any) -> Any:
        _fusions[_body(code)].append(list(_operations(nodes)))
        return define(scheduling, code, nodes, *rest)

    module.TritonScheduling.define_kernel = define_and_note


def _body(code: str) -> str:
    """A kernel from its parameters on. Its name is given later."""
    return code.rpartition("@triton.jit")[2].partition("(")[2].strip()


def _operations(nodes: Sequence[Any]) -> Iterator[_Operation]:
    from torch._inductor.utils import aggregate_origins

    for node in _as_evaluated(aggregate_origins(list(nodes))):
        frames = [each for each in _FRAME.findall(node.stack_trace or "") if is_users(each[0])]
        if frames and node.op == "call_function":
            name = getattr(node.target, "__name__", "").partition(".")[0]
            site = frames[-1][0], int(frames[-1][1])
            yield _Operation(name, site, frames[0][::2], _bounds(node, name))


def _as_evaluated(fused: Collection[Any]) -> list[Any]:
    """A graph's nodes in their kernel's order: for `b + a`, first `b`, whichever came first."""
    ordered: dict[Any, None] = {}

    def visit(node: Any) -> None:
        if node in fused and node not in ordered:
            for operand in node.all_input_nodes:
                visit(operand)
            ordered[node] = None

    in_graph = sorted(fused, key=lambda node: node._sort_key)
    results = [node for node in in_graph if not any(user in fused for user in node.users)]
    with suppress(RecursionError):  # a very long chain keeps the graph's order
        for node in results:
            visit(node)
    return list(ordered | dict.fromkeys(in_graph))


def _bounds(node: Any, name: str) -> list[str]:
    if not _INDEXING.search(name) or len(node.args) < 2:
        return []
    table, second, *_ = node.args
    shape = [str(size) for size in getattr(getattr(table, "meta", {}).get("val"), "shape", ())]
    if isinstance(second, list | tuple):  # x[rows, :, columns]
        return [size for size, index in zip(shape, second, strict=False) if index is not None]
    return [shape[second if isinstance(second, int) else 0]] if shape else []


def users_lines(file: str) -> dict[Site, Line]:
    """For the lines of a file that Inductor has generated, the user's. Of any other, none."""
    if is_users(file) or "torch._inductor.codegen.triton" not in sys.modules:
        return {}
    text = "".join(linecache.getlines(file))
    sites = dict(_copied_lines(text)) | dict(_generated_lines(text))
    return {(file, number): line for number, site in sites.items() if (line := locate(site))}


def _generated_lines(text: str) -> Iterator[tuple[int, Site]]:
    body = _body(text)
    fusions = list(filter(None, _fusions.get(body, ())))
    if not fusions:
        return
    running = {(frame.f_code.co_filename, frame.f_code.co_name) for frame, _ in walk_stack(None)}
    operations = ([each for each in fusions if each[0].root in running] or fusions)[-1]
    first = text.count("\n", 0, text.rindex(body)) + 1
    unasserted = [(bound, each) for each in operations for bound in each.bounds]
    for number, line in enumerate(body.split("\n"), first):
        # An index's assert names its bound. Those with the same bound come in the operators' order.
        asserts = _BOUND.search(line)
        if asserts and unasserted:
            pair = next((each for each in unasserted if each[0] == asserts[1]), unasserted[0])
            unasserted.remove(pair)
            yield number, pair[1].site
        else:
            yield number, _likeliest(line, operations).site


def _likeliest(line: str, operations: list[_Operation]) -> _Operation:
    """Inductor keeps only which operators a kernel holds. So one is picked by what a line does."""
    if "device_assert" in line:
        found = [each for each in operations if _INDEXING.search(each.name)]
    else:
        names = _CALLED.findall(line) or [name for sign, name in _SIGNS.items() if sign in line]
        found = [each for each in operations if any(n.split("_")[0] == each.name for n in names)]
    return next(iter(found), operations[0] if "tl.load" in line else operations[-1])


def _copied_lines(text: str) -> Iterator[tuple[int, Site]]:
    """A kernel of the user's own is copied into the file, with the functions that it calls."""
    from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table
    from triton import JITFunction

    for kernel in kernel_side_table.id_to_kernel.values():
        while not isinstance(kernel, JITFunction):  # an autotuner is around it
            kernel = kernel.fn
        for function in (kernel, *kernel.fn.__globals__.values()):
            if isinstance(function, JITFunction) and (source := function.src.strip()) in text:
                first = text.count("\n", 0, text.index(source)) + 1
                code, count = function.fn.__code__, source.count("\n") + 1
                start = code.co_firstlineno + len(function.raw_src) - count  # after its decorators
                yield from ((first + n, (code.co_filename, start + n)) for n in range(count))


def adapt() -> None:
    sys.modules["torch"]._C._dynamo.guards._empty_strided_cuda = _empty_strided
    follow_lines()
    after_import("torch._inductor.config", _configure)
    after_import("torch._inductor.runtime.triton_heuristics", _keep_on_device)
    after_import("torch._inductor.runtime.benchmarking", _time_nothing)
    after_import("torch._inductor.cudagraph_utils", _capture_nothing)


def _configure(config: Any) -> None:
    """All timings tie here, and a real GPU must not find them."""
    config.autotune_local_cache = config.autotune_remote_cache = config.shape_padding = False


def _empty_strided(shape: Any, strides: Any, dtype: Any) -> Any:
    """Generated code has a short cut for this, to the allocator of a CUDA build."""
    return sys.modules["torch"].empty_strided(shape, strides, dtype=dtype, device="cuda")


def _leave_gpulib_alone(rules: Any) -> None:
    """Between two graphs an operation may run gpulib's Python, which Dynamo would compile."""
    rules.SKIP_DIRS.append(f"{Path(__file__).parents[1]}/")
    rules._recompile_re()


def _time_nothing(module: Any) -> None:
    def run_once(function: Callable[[], Any], *args: Any, **options: Any) -> float:
        function()
        return 1.0

    module.benchmarker.benchmark_gpu = run_once


def _keep_on_device(module: Any) -> None:
    """To save memory, the autotuner would copy outputs to the host before anything wrote them."""
    module.CachingAutotuner.copy_args_to_cpu_if_needed = lambda *args, **options: {}


def _capture_nothing(module: Any) -> None:
    def reason_for_no_graphs(*args: Any) -> str:
        message = (
            "torch.compile's CUDA graphs were left out, so their reuse of outputs was not seen."
        )
        emulator().warn(Fault("unchecked", message))
        return "skipping cudagraphs, which the emulator lacks"

    module.check_lowering_disable_cudagraph = reason_for_no_graphs
