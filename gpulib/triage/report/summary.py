"""fault.json and report.md. The faults that come here have been made shareable."""

import json
import math
import re
import shlex
from collections.abc import Iterator
from dataclasses import asdict, fields
from typing import Any

from gpulib import doctor
from gpulib.capture.stored import FILE
from gpulib.emulator.gpus import chosen_gpu
from gpulib.faults import CheckOptions, Fault, Pointer, format_value, short_name
from gpulib.triage.finding import Finding
from gpulib.triage.report.reproducer import Reproducer, chosen
from gpulib.triage.runs import Runs
from gpulib.watch.options import RunOptions

FORMAT = 1  # keys may be added within a format. None is removed, or changes its meaning.
_LINES_OF_STDERR = 30


def fault_json(finding: Finding, fault: Fault | None, notes: list[str]) -> str:
    content = asdict(fault) if fault else dict.fromkeys(field.name for field in fields(Fault))
    content["variables"] = _for_json(fault.variables) if fault else None
    options = finding.options
    about = {"backend": options.backend, "guard": options.guard if fault else None, "notes": notes}
    about["gpu"] = chosen_gpu().name  # what the emulator was
    return json.dumps({"format": FORMAT, **content, **about}, indent=2) + "\n"


def _for_json(value: Any) -> Any:
    """JSON has no NaN, and a pointer says more as `&x[12]`, so those become text."""
    if isinstance(value, dict):
        return {name: _for_json(member) for name, member in value.items()}
    if isinstance(value, list):
        return [_for_json(item) for item in value]
    if isinstance(value, Pointer) or (isinstance(value, float) and not math.isfinite(value)):
        return format_value(value)
    return value


def report(finding: Finding, fault: Fault | None, reproducer: Reproducer | None) -> str:
    """Without its versions."""
    command = fenced(_command(finding.options), "sh")
    where = "on a GPU" if finding.options.backend == "cuda" else "on gpulib's emulator"
    if fault is None:
        parts = [f"# {finding.verdict.capitalize()}", f"This ran {where}:", command, *finding.told]
        return "\n\n".join(parts)
    code = f" (CUDA error {fault.code})" if fault.code else ""
    parts = [title(fault), "## Cause", fenced(diagnosis(fault)), *finding.told]
    parts += ["## Symptom", f"This fails {where} with `{fault.kind}`{code}:", command]
    if (seen := fault.surfaced_at) and seen != fault.python_line:
        parts.append("It notices at this line, which is not the cause:")
        parts.append(fenced(f"{seen}   {seen.text}"))
    if fault.stderr:
        parts.append(fenced("\n".join(fault.stderr.splitlines()[-_LINES_OF_STDERR:])))
    if reproducer:
        parts += _reproducer_section(reproducer)
    return "\n\n".join(parts)


def _command(options: RunOptions) -> str:
    """A command that runs the program on the same back end."""
    program = options.program
    is_notebook, on_gpu = program.path.suffix.lower() == ".ipynb", options.backend == "cuda"
    if on_gpu and not (is_notebook or program.is_cuda):
        return shlex.join(["python", *program.name, *program.args])
    words = ["gpulib", "triage" if is_notebook or on_gpu else "run", *program.name]
    args = ["--", *program.args] if program.args else []
    return shlex.join([*words, *flags(options.checks), *args])


def flags(checks: CheckOptions) -> Iterator[str]:
    for name, value in chosen(checks).items():
        yield f"--{name}"
        if value is not True:
            yield ",".join(value) if isinstance(value, list) else str(value)


def _reproducer_section(reproducer: Reproducer) -> list[str]:
    parts = ["## Reproducer", describe(reproducer), *reproducer.notes]
    parts.append(fenced(f"{reproducer.script}\nprint(outcome)", "python"))
    parts.append(
        "`repro.ipynb` holds the same code. `gpulib check repro.ipynb` passes for as long as it "
        "fails in this way, or, with its parameter `fixed` set, for as long as it runs clean. "
        "`repro.py` is the same as a plain script, which needs only the program's own libraries. "
        "Without a GPU, try `gpulib run repro.py`."
    )
    if size := sum(array.nbytes for array in reproducer.data.values()):
        parts.append(
            f"**Captured data lies beside this report**, in `{FILE}`: {size:,} bytes of the "
            "program's own data, which the reproducer needs. Look at it before you share it."
        )
    return parts


def title(fault: Fault) -> str:
    return f"# {fault.kind} in `{short_name(fault.kernel)}`" if fault.kernel else f"# {fault.kind}"


def diagnosis(fault: Fault) -> str:
    line = fault.python_line
    return f"{fault!r}\n  {line}   {line.text}" if line else repr(fault)


def describe(reproducer: Reproducer) -> str:
    if not reproducer.is_verified:
        return "The program, as it was."
    if reproducer.holds == "program":
        what = "The program, less what the fault cannot depend on, as far as time allowed."
    else:
        what = (
            "The one launch at fault, with its real arguments. Its grid is smaller, and zeros "
            "stand for data, only where that cannot change the bug. If the fix lies in the Python "
            "that made these arguments, change them here in the same way."
        )
    if "cpu" not in reproducer.faults:
        return f"{what} It needs a GPU: the emulator did not show the fault."
    if "cuda" not in reproducer.faults:
        return f"{what} It runs on the emulator, and needs no GPU."
    return f"{what} It fails on a GPU, and on the emulator where there is none."


def versions(runs: Runs) -> str:
    rows = doctor.versions(runs.first.libraries, runs.on_gpu)
    return "\n".join(f"- {name}: {version}" for name, version in rows.items())


def without_controls(text: str) -> str:
    """`text` without colours, or any control character but the tab and the line feed."""
    return re.sub(r"\x1b\[[\d;]*m|[\x00-\x08\x0b-\x1f\x7f]", "", text)


def fenced(text: str, language: str = "text") -> str:
    """A Markdown block that `text` cannot end early."""
    text = without_controls(text)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
