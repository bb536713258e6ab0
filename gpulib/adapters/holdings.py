"""Who holds the device's memory when it runs out, by the lines that allocated it.

It is worked out after a failure, from the objects that are still alive.
"""

import gc
import linecache
import re
import sys
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from traceback import walk_tb
from typing import Any

from gpulib.adapters import allocations
from gpulib.adapters.allocations import Allocation
from gpulib.faults import Fault, Line
from gpulib.runtime.lines import Site, is_users, locate, raising_site

_LISTED = 4  # lines
_GROWS_FROM = 3  # arrays of one line. Two may be those of the last step and of this one
_CONTAINERS = (list, tuple, set, deque, dict)


def explain(error: BaseException) -> Fault | None:
    """For a library's `OutOfMemoryError`. Its traceback must still keep the variables alive."""
    if type(error).__name__ != "OutOfMemoryError":
        return None
    was_collecting = gc.isenabled()
    gc.disable()  # what holds the memory may be a cycle that the collector had not come to yet
    try:
        live = allocations.live()
        return None if live is None else _account(live, error)
    finally:
        if was_collecting:
            gc.enable()


def _account(live: list[Allocation], error: BaseException) -> Fault:
    by_site: defaultdict[Site | None, list[Allocation]] = defaultdict(list)
    for allocation in live:
        by_site[allocation.site].append(allocation)
    sites = sorted(by_site, key=lambda site: -_bytes(by_site[site]))
    failed_at = raising_site(error)
    lines = [f"An allocation failed, with {_size(sum(map(_bytes, by_site.values())))} in use."]
    for site in sites[:_LISTED]:
        count, line = len(by_site[site]), locate(site)
        where = f"{line}   {line.text}" if line else "no line of yours"
        lines.append(f"{_size(_bytes(by_site[site]))} in {_arrays(count)} from {where}")

    # A step is a turn of the loop that the failing line is in. What was made before that line
    # first ran, such as the layers of a model, does not grow with the steps.
    # PyTorch's backward pass has a thread of its own, and so its allocations have no line.
    began = allocations.first_at.get(failed_at) or allocations.first_at.get(None, sys.maxsize)
    since = {site: [each for each in by_site[site] if each.time >= began] for site in sites}
    growing = [site for site in sites if len(since[site]) >= _GROWS_FROM]
    culprit, kept_at = failed_at, None
    worst = max(growing, key=lambda site: _bytes(since[site]), default=None)
    # A few small results for each step are not why memory ran out.
    if worst and 10 * _bytes(since[worst]) >= _bytes(by_site[sites[0]]):
        culprit, kept = worst, since[worst]
        lines.append(
            f"What grows is from {locate(worst)}: {_arrays(len(kept))}, of about "
            f"{_size(_bytes(kept) // len(kept))} each, have piled up since the failing line "
            "first ran."
        )
        with suppress(Exception):  # the user's objects may not bear being looked into
            words, kept_at = _keeper(kept, error)
            lines += filter(None, [words])
    else:
        lines.append("Nothing has piled up since the failing line first ran.")
    return Fault(
        "out_of_memory",
        "\n".join(lines),
        python_line=locate(culprit),
        surfaced_at=locate(failed_at),
        other_line=kept_at,
    )


def _keeper(buffers: list[Allocation], error: BaseException) -> tuple[str, Line | None]:
    """Words for what keeps most of these alive, and the line that may have put them there."""
    wanted = {each.address for each in buffers}
    held: defaultdict[tuple[str, str, str], set[int]] = defaultdict(set)
    graphs: defaultdict[tuple[str, str, str], set[Any]] = defaultdict(set)
    for name, owner, file, value in _named_values(error):
        for item in _contents(value):
            if (address := _address_of(item)) and address in wanted:
                held[name, owner, file].add(address)
            if _is_tensor(item):
                _add_graph(item.grad_fn, graphs[name, owner, file])
    if (direct := max(held, key=lambda key: len(held[key]), default=None)) and (
        len(held[direct]) >= max(_GROWS_FROM, len(buffers) // 2)
    ):
        name, owner, file = direct
        words = f"`{name}`{owner} keeps {len(held[direct]):,} of them."
        if "context" in owner:
            words += " An output that is kept there is a cycle: use `save_for_backward`."
        return words, _line_that_fills(name, file)
    largest = max(graphs, key=lambda key: len(graphs[key]), default=None)
    if largest and len(graphs[largest]) >= len(buffers):
        name, owner, file = largest
        words = (
            f"`{name}`{owner} keeps an autograd graph of {len(graphs[largest]):,} nodes, with all "
            "that those saved. If it needs only the values, use `detach()` or `item()`."
        )
        return words, _line_that_fills(name, file)
    return "", None


def _named_values(error: BaseException) -> Iterator[tuple[str, str, str, Any]]:
    """The user's variables and attributes: each one's name, words for its owner, and its file."""
    for frame, _ in walk_tb(error.__traceback__):
        if is_users(file := frame.f_code.co_filename):
            for name, value in (frame.f_globals | dict(frame.f_locals)).items():
                yield name, "", file, value
    files: dict[type, str | None] = {}
    for each in gc.get_objects():
        kind = type(each)
        if kind not in files:
            files[kind] = _users_file(kind)
        if own_file := files[kind]:
            function = vars(kind).get("_forward_cls")  # of a `torch.autograd.Function`
            owner = f"the context of `{function.__name__}`" if function else f"a `{kind.__name__}`"
            for name, value in list(object.__getattribute__(each, "__dict__").items()):
                yield name, f", an attribute of {owner},", own_file, value


def _users_file(kind: type) -> str | None:
    """The file of a class of the user's whose instances have attributes."""
    members = vars(vars(kind).get("_forward_cls") or kind).values()
    functions = (each.__func__ if type(each) is staticmethod else each for each in members)
    files = (each.__code__.co_filename for each in functions if type(each) is type(explain))
    has_attributes = kind.__dictoffset__ != 0 and not issubclass(kind, type)
    return next(filter(is_users, files), None) if has_attributes else None


def _contents(value: Any, depth: int = 3) -> Iterator[Any]:
    if not issubclass(type(value), _CONTAINERS):
        yield value
    elif depth:
        for item in list(value.values() if isinstance(value, dict) else value):
            yield from _contents(item, depth - 1)


def _is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and issubclass(type(value), sys.modules["torch"].Tensor)


def _address_of(value: Any) -> int | None:
    """That of the allocation which an array lies in."""
    if _is_tensor(value):
        is_plain = value.is_cuda and type(value).__module__.startswith("torch")
        if is_plain and str(value.layout) == "torch.strided":
            return value.untyped_storage().data_ptr()
    elif (type(value).__module__, type(value).__name__) == ("cupy", "ndarray"):
        return value.data.mem.ptr
    return None


def _add_graph(root: Any, nodes: set[Any]) -> None:
    pending = [root]
    while pending:
        node = pending.pop()
        if node is not None and node not in nodes:
            nodes.add(node)
            pending += [each for each, _ in node.next_functions]


def _line_that_fills(name: str, file: str) -> Line | None:
    """The one line that adds to `name`, or else the one that assigns it."""
    texts = list(enumerate(linecache.getlines(file), 1))
    for ending in (r"(\.(append|add|extend)\(|\[.*\] *= | *\+= | = .*\b{0}\b)", " = "):
        pattern = rf"\b{re.escape(name)}" + ending.format(re.escape(name))
        numbers = [number for number, text in texts if re.search(pattern, text)]
        if numbers:
            return locate((file, numbers[0])) if len(numbers) == 1 else None
    return None


def _bytes(buffers: list[Allocation]) -> int:
    return sum(buffer.nbytes for buffer in buffers)


def _size(nbytes: int) -> str:
    return f"{nbytes / 2**20:,.1f} MiB" if nbytes >= 1 << 17 else f"{nbytes:,} bytes"


def _arrays(count: int) -> str:
    return f"{count:,} array{'' if count == 1 else 's'}"
