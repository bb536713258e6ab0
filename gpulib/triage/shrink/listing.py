"""A program's copy as a reproducer: for the notebook, and as a script that needs no gpulib."""

import re
from typing import Any

import numpy as np

from gpulib.capture.stored import FILE
from gpulib.faults import Fault
from gpulib.triage.report.reproducer import Reproducer, keywords, literal, quote
from gpulib.triage.shrink.gathering import STDIN, Copy

_LONGEST_STDIN = 200  # bytes that stand in the code
_WAIT = 'os.environ["CUDA_LAUNCH_BLOCKING"] = "1"  # the launch at fault raises the error itself'
_UNPACK = """\
with tempfile.TemporaryDirectory() as folder:
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else bytes(content))
    sys.exit(subprocess.run([sys.executable, {command}], cwd=folder{stdin}).returncode)"""


def program_reproducer(
    copy: Copy,
    options: dict[str, Any],
    faults: dict[str, Fault],
    shows: Fault,
    notes: list[str],
    has_secrets: bool,
) -> Reproducer:
    """`options` are those of `run_script`, with None for a default."""
    data = dict(copy.data)
    stdin = repr(copy.stdin) if copy.stdin else None
    if len(copy.stdin) > _LONGEST_STDIN:
        data[STDIN], stdin = copy.stdin, f'bytes(files["{STDIN}"])'
    entries = [
        f"{quote(name)}: {literal(text)}" for name, text in (copy.texts | copy.sources).items()
    ]
    files = f"files = {{{', '.join(entries)}}}"
    given = ["files", f"[{', '.join(map(quote, copy.args))}]"] if copy.args else ["files"]
    if stdin:
        given.append(f"stdin={stdin}")
    run = f"outcome = gpulib.run_script({', '.join(given)}{keywords(**options)})"
    if data:
        run = f'files |= gpulib.load_capture("{FILE}")\n{run}'
    waits = any(fault.code for fault in faults.values()) and options["blocking"] is None
    return Reproducer(
        "program",
        "import gpulib",
        (files, run),
        _standalone(copy, files, bool(data), stdin, waits and not uses_gpulib(copy)),
        faults,
        shows,
        {name: np.frombuffer(content, "u1") for name, content in data.items()},
        notes,
        has_secrets,
    )


def uses_gpulib(copy: Copy) -> bool:
    return any(re.search(r"\b(import|from) .*\bgpulib\b", text) for text in copy.texts.values())


def _standalone(copy: Copy, files: str, has_data: bool, stdin: str | None, waits: bool) -> str:
    (name, script), *modules = copy.texts.items()
    has_magics = "get_ipython()." in script
    stands_alone = not (has_magics or modules or copy.sources or has_data or copy.args or stdin)
    if stands_alone and not waits:
        return script.strip("\n")
    if stands_alone and "__future__" not in script:  # which would have to come first
        return f"import os\n\n{_WAIT}\n{script.rstrip()}"
    parts = ["import subprocess\nimport sys\nimport tempfile\nfrom pathlib import Path", files]
    if has_data:
        parts[0] += "\n\nimport numpy"
        parts.append(
            f'stored = numpy.load(Path(__file__).with_name("{FILE}"))\n'
            'files |= {name[5:]: stored[name] for name in stored if name.startswith("data/")}'
        )
    if waits:
        parts[0] = f"import os\n{parts[0]}"
        parts.append(_WAIT)
    command = ", ".join(
        map(
            quote,
            [
                *(["-m", "IPython", "--colors=nocolor", "--"] if has_magics else []),
                name,
                *copy.args,
            ],
        )
    )
    parts.append(_UNPACK.format(command=command, stdin=f", input={stdin}" if stdin else ""))
    return "\n\n".join(parts)
