"""What is said of a race between streams."""

import sys

from gpulib.adapters.ordering.uses import GpuUse, Past, Step, Use
from gpulib.faults import Fault
from gpulib.runtime.clocks import LEGACY
from gpulib.runtime.lines import Site, locate, stack_of, user_calls

Origins = dict[int, Site | None]  # where each stream was made


def unordered(past: Past, step: Step, use: Use | GpuUse, origins: Origins) -> Fault:
    argument = use.argument or past.argument
    what = f"bytes of `{argument}`" if argument else "bytes"
    message = (
        f"`{step.name}`, on {_stream(step, origins)}, {'writes' if use.writes else 'reads'} {what} "
        f"that {_earlier(past.step, step, origins)}, may still be "
        f"{'writing' if past.writes else 'reading'}.\n"
        f"Before `{step.name}`, make its stream wait for the other, with `wait_stream` or an event."
    )
    return _race(step, past.step, message, argument)


def reused(earlier: Step, step: Step, origins: Origins) -> Fault:
    message = (
        f"`{step.name}`, on {_stream(step, origins)}, writes a new array, which can get the memory "
        f"of a freed one that {_earlier(earlier, step, origins)}, may still be using.\n"
        "A pool takes memory back at once for the stream that allocated it. Keep that array until "
        "this stream has waited for the other, or in PyTorch call `record_stream` on it."
    )
    return _race(step, earlier, message, None)


def changed_on_host(copy: Step) -> Fault:
    message = (
        f"The host changed pinned memory while `{copy.name}` may still have been reading it.\n"
        "The copy does not wait. Wait for its stream, or for an event, before the next change."
    )
    line = locate(copy.site)
    return Fault("race", message, kernel=copy.name, python_line=line)


def read_on_host(name: str, site: Site | None) -> Fault:
    message = (
        f"The host goes on while `{name}` may still be writing pinned memory.\n"
        "The copy does not wait. Wait for its stream, or for an event, before you read the result."
    )
    return Fault("race", message, kernel=name, python_line=locate(site))


def _race(step: Step, earlier: Step, message: str, argument: str | None) -> Fault:
    return Fault(
        "race",
        message,
        kernel=step.name,
        argument=argument,
        python_line=locate(step.site),
        other_line=locate(earlier.site),
        python_stack=stack_of(user_calls(sys._getframe())),
    )


def _earlier(step: Step, later: Step, origins: Origins) -> str:
    where = f" at {locate(step.site)}" if step.site else ""
    stream = _stream(step, origins)
    if stream == _stream(later, origins):
        stream = "another such stream"
    return f"`{step.name}`{where}, on {stream}"


def _stream(step: Step, origins: Origins) -> str:
    if step.stream == LEGACY:
        return "the default stream"
    if site := origins.get(step.stream):
        return f"the stream made at {locate(site)}"
    return "a thread's own default stream" if step.stream < 0 else f"stream {step.stream}"
