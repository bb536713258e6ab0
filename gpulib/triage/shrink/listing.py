"""A program's copy as a reproducer: for the notebook, and as a script that needs no gpulib."""

import numpy as np

from gpulib.capture.stored import FILE
from gpulib.faults import Fault
from gpulib.triage.report.reproducer import Reproducer, chosen, keywords, literal, quote
from gpulib.triage.shrink.copies import Attempt
from gpulib.triage.shrink.gathering import STDIN, Copy

_HAS_SECRETS = (
    "It fails only with its arguments or its code as they were typed, so repro.ipynb holds them "
    "unmasked. Look at it before you share it."
)
_LOAD = f"""
import numpy

stored = numpy.load(Path(__file__).with_name("{FILE}"))
files |= {{name[5:]: stored[name] for name in stored if name.startswith("data/")}}
"""
_UNPACK = """\
import subprocess
import sys
import tempfile
from pathlib import Path

{files}
{load}
with tempfile.TemporaryDirectory() as folder:
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else bytes(content))
    sys.exit(subprocess.run([sys.executable, {command}], cwd=folder{stdin}).returncode)"""


def program_reproducer(
    attempt: Attempt, faults: dict[str, Fault], shows: Fault, uses_gpu: bool
) -> Reproducer:
    copy, how = attempt.copy, attempt.how
    code = copy.texts | copy.sources
    entries = [f"{quote(name)}: {literal(text)}" for name, text in code.items()]
    files = f"files = {{{', '.join(entries)}}}"
    given = ["files", f"[{', '.join(map(quote, copy.args))}]"] if copy.args else ["files"]
    given += [f'stdin=files["{STDIN}"]'] if STDIN in copy.data else []
    options = keywords(
        backend=how.backend if uses_gpu and len(faults) == 1 else None,
        guard=how.guard,
        blocking=False if uses_gpu and not how.blocking else None,
        library_nan=attempt.library_nan or None,
        **chosen(how.checks),
        timeout=None if how.timeout == 60 else how.timeout,
        confined=True,
    )
    run = f"outcome = gpulib.run_script({', '.join(given)}{options})"
    if copy.data:
        run = f'files |= gpulib.load_capture("{FILE}")\n{run}'
    data = {name: np.frombuffer(content, "u1") for name, content in copy.data.items()}
    waits = how.blocking and any(each.code for each in faults.values()) and not copy.uses_gpulib
    has_secrets = len(copy.masked(attempt.masker)) > 1
    notes = [_HAS_SECRETS] if has_secrets else []
    python = "import gpulib", (files, run), _standalone(copy, files)
    return Reproducer("program", *python, faults, shows, data, notes, has_secrets, waits)


def _standalone(copy: Copy, files: str) -> str:
    name, script = next(iter(copy.texts.items()))
    has_magics = "get_ipython()." in script
    # An import from `__future__` must come first, and repro.py may have to set a variable.
    if len(copy.files) == 1 and not (has_magics or copy.args or "__future__" in script):
        return script.strip("\n")
    shell = ["-m", "IPython", "--colors=nocolor", "--"] if has_magics else []
    return _UNPACK.format(
        files=files,
        load=_LOAD if copy.data else "",
        command=", ".join(map(quote, [*shell, name, *copy.args])),
        stdin=f', input=bytes(files["{STDIN}"])' if STDIN in copy.data else "",
    )
