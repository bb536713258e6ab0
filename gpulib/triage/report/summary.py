"""fault.json and report.md, with nothing in them that tells who ran the program."""

import getpass
import json
import os
import platform
import re
from contextlib import suppress
from dataclasses import asdict, fields, replace
from importlib.metadata import distributions
from pathlib import Path

from gpulib.faults import Fault, short_name
from gpulib.runtime.backend import driver_version
from gpulib.runtime.compiler import nvrtc_version
from gpulib.triage.capture import FILE
from gpulib.triage.investigation import Finding
from gpulib.triage.report.reproducer import Reproducer
from gpulib.triage.script import relative_to

FORMAT = 1
_SECRET = 8  # characters; a shorter value of an environment variable is likely a plain word


def shareable(finding: Finding) -> Fault | None:
    """The fault, with paths relative to the program, and private words taken from its messages."""
    if not (fault := finding.fault):
        return None
    fault = relative_to(finding.plan.program.path.parent, fault)
    lines = {name: getattr(fault, name) for name in ("python_line", "surfaced_at")}
    moved = {n: replace(line, file=scrub(line.file)) for n, line in lines.items() if line}
    stderr = fault.stderr and scrub(fault.stderr)
    return replace(fault, message=scrub(fault.message), stderr=stderr, **moved)


def fault_json(finding: Finding) -> str:
    fault = shareable(finding)
    content = asdict(fault) if fault else dict.fromkeys(field.name for field in fields(Fault))
    plan = finding.plan
    about = {"backend": plan.backend, "guard": fault and plan.guard, "notes": finding.notes}
    return json.dumps({"format": FORMAT, **content, **about}, indent=2) + "\n"


def report(finding: Finding, reproducer: Reproducer | None) -> str:
    fault, program = shareable(finding), finding.plan.program
    command = fenced(" ".join([program.path.name, *program.args]))
    where = "on a GPU" if finding.plan.backend == "cuda" else "on gpulib's emulator"
    if fault is None or reproducer is None:
        parts = ["# Clean", f"This ran {where} without a fault:", command, *finding.notes]
        return "\n\n".join([*parts, "## Versions", versions(finding)]) + "\n"
    parts = [title(fault), "## Symptom"]
    code = f" (CUDA error {fault.code})" if fault.code else ""
    parts += [f"This fails {where} with `{fault.kind}`{code}:", command]
    if (seen := fault.surfaced_at) and seen != fault.python_line:
        parts += [
            "It notices at this line, which is not the cause:",
            fenced(f"{seen}   {seen.text}"),
        ]
    parts += ["## Cause", fenced(diagnosis(fault)), *finding.notes]
    if fault.stderr:
        parts.append(fenced("\n".join(fault.stderr.splitlines()[-30:])))
    parts += ["## Reproducer", describe(reproducer), *reproducer.notes]
    parts.append(fenced(f"{reproducer.script}\nprint(outcome)", "python"))
    parts.append(
        "`repro.ipynb` holds the same code. `gpulib check repro.ipynb` passes for as long as it "
        "fails in this way, or, with its parameter `fixed` set, for as long as it runs clean."
    )
    if size := sum(array.nbytes for array in reproducer.data.values()):
        parts.append(
            f"**Captured data lies beside this report**, in `{FILE}`: {size:,} bytes of the "
            "program's own data, which the reproducer needs. Look at it before you share it."
        )
    return "\n\n".join([*parts, "## Versions", versions(finding)]) + "\n"


def title(fault: Fault) -> str:
    return f"# {fault.kind}" + (f" in `{short_name(fault.kernel)}`" if fault.kernel else "")


def diagnosis(fault: Fault) -> str:
    line = fault.python_line
    return repr(fault) + (f"\n  {line}   {line.text}" if line else "")


def describe(reproducer: Reproducer) -> str:
    if reproducer.holds == "program":
        return "The program, with what the fault does not need cut away as far as time allowed."
    runs = {
        "cpu": "It runs on the emulator, and needs no GPU.",
        "cuda": "It needs a GPU: the emulator did not show the fault.",
    }.get("".join(reproducer.faults), "It fails on a GPU, and on the emulator where there is none.")
    shrunk = "Where the fault allows, its grid is smaller and constants stand for its data."
    return f"The one launch at fault, with nothing else of the program. {shrunk} {runs}"


def versions(finding: Finding) -> str:
    used = {"gpulib", "numpy", *finding.run.libraries}
    found = {d.name: d.version for d in distributions() if (d.name or "").split("-")[0] in used}
    rows = {"Python": platform.python_version(), **dict(sorted(found.items()))}
    rows["NVRTC"] = "{}.{}".format(*nvrtc_version())
    if finding.plan.backend == "cuda":
        from cuda.bindings import driver

        rows["Driver"] = "for CUDA {}.{}".format(*driver_version())
        rows["GPU"] = driver.cuDeviceGetName(256, 0)[1].partition(b"\0")[0].decode()
    rows["System"] = f"{platform.system()} {platform.machine()}"
    return "\n".join(f"- {name}: {version}" for name, version in rows.items())


def fenced(text: str, language: str = "text") -> str:
    """A Markdown block that `text` cannot end early."""
    text = re.sub(r"\x1b\[[\d;]*m|[\x00-\x08\x0b-\x1f\x7f]", "", scrub(text))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def scrub(text: str) -> str:
    """`text` without the home folder, the user's name, or any environment variable's value."""
    names = set()
    with suppress(KeyError, OSError):
        names = {getpass.getuser(), os.environ.get("USER", "")}
    home = os.path.expanduser("~").rstrip("/")
    hidden = {value: "<hidden>" for name, value in os.environ.items() if _is_private(name, value)}
    hidden |= dict.fromkeys(filter(None, names), "<user>")
    hidden |= {home: "~", str(Path(home).resolve()): "~"} if home else {}
    words = "|".join(map(re.escape, sorted(hidden, key=len, reverse=True))) or "(?!)"
    whole = rf"(?:(?<![^\W_])|(?<=-I))(?:{words})(?![^\W_])"
    return re.sub(whole, lambda found: hidden[found[0]], text)


def _is_private(name: str, value: str) -> bool:
    """A plain word may well stand in the code too, and masking it there would break the code."""
    secret = re.search("KEY|TOKEN|SECRET|PASS", name.upper())
    return len(value) >= _SECRET and bool(secret or not value.isalpha())
