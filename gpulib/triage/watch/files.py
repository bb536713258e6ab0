"""Noting the files that a program uses, and keeping a cut-down one from doing harm."""

import errno
import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gpulib.runtime.lines import is_users
from gpulib.triage.watch import audit, confinement
from gpulib.triage.watch.probe import Probe
from gpulib.triage.watch.run import Run

NO_REAL_FILES = ("/proc/", "/sys/")  # theirs always look new

_CLOCK_TICK = 0.02  # seconds by which a new file's time may lag behind the clock
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC | os.O_CREAT
# Audit events that change files, and which of their arguments are those files.
_PATHS_CHANGED = {
    "os.chmod": (0,),
    "os.chown": (0,),
    "os.link": (0, 1),
    "os.remove": (0,),
    "os.removexattr": (0,),
    "os.rename": (0, 1),
    "os.rmdir": (0,),
    "os.setxattr": (0,),
    "os.symlink": (1,),
    "os.truncate": (0,),
    "os.utime": (0,),
    "shutil.rmtree": (0,),
}


class Reads(Probe):
    """Notes each file that Python opens for reading, and each that it opens for writing."""

    def __init__(self) -> None:
        self.files: set[str] = set()
        self.written: set[str] = set()
        self.began = time.time()  # each run gets a new probe
        self.inputs: set[str] = set()  # the user's, opened with their old content still in them
        self.absent: set[str] = set()  # the user's, not there when first opened
        self.folder = ""  # the working folder when the program began

    def start(self) -> None:
        self.folder = os.getcwd()
        audit.listen(["open"], self._on_open)

    def _on_open(self, _event: str, args: tuple[Any, ...]) -> None:
        name, _, flags = args
        if isinstance(name, int):
            return
        file = os.path.abspath(os.fsdecode(name))
        noted = self.written if flags & (os.O_TRUNC | os.O_WRONLY) else self.files
        noted.add(file)
        if file in self.inputs or file in self.absent or not is_users(file):
            return
        if not os.path.exists(file):
            self.absent.add(file)
        elif not (flags & os.O_TRUNC or is_written_since(self.began, file)):
            self.inputs.add(file)

    def __getstate__(self) -> dict[str, Any]:
        """Copies, since other threads may still add to the sets."""
        sets = {name: set(value) for name, value in vars(self).items() if isinstance(value, set)}
        return vars(self) | sets


def files_read(run: Run, relative: bool = False) -> set[str]:
    """What the `Reads` of all a run's processes noted. `relative` is to the program's folder."""
    probes = run.probes_of(Reads)
    files = {file for probe in probes for file in probe.files}
    if relative:
        return {os.path.relpath(file, probe.folder) for file in files for probe in probes}
    return files


def files_written(run: Run) -> set[str]:
    """Without Python's own compiled modules."""
    files = (file for probe in run.probes_of(Reads) for file in probe.written)
    return {file for file in files if "__pycache__" not in file}


def is_written_since(moment: float, file: str) -> bool:
    """A time in the future, as from another machine's archive, is none of this run's."""
    try:
        written = os.path.getmtime(file)
    except OSError:
        return False
    return moment <= written <= time.time() + 1 and not file.startswith(NO_REAL_FILES)


def protect_files(folder: Path, also: Iterable[Path] = (), confined: bool = False) -> None:
    """Keep this process from harming files outside `folder` and `also`.

    Python's own changes to the files that exist there are refused. If `confined`, so are new files,
    and the operating system refuses all changes, whatever makes them.
    """
    started = time.time() - _CLOCK_TICK
    own = [path.resolve() for path in (folder, *also, confinement.redirect(folder))]

    def is_protected(name: Any) -> bool:
        path = Path(os.fsdecode(name)).resolve()
        if any(path.is_relative_to(inside) for inside in own) or path.is_relative_to("/proc"):
            return False
        if path.is_dir() and any(path.iterdir()):
            return True
        if path.exists() and not (path.is_file() or path.is_dir()):  # a device, or a pipe
            return False
        if confined and not path.is_relative_to(confinement.SHARED_MEMORY):
            return True
        return path.exists() and path.stat().st_mtime < started

    def refuse(event: str, args: tuple[Any, ...]) -> None:
        for name in changed_paths(event, args):
            if is_protected(name):
                raise PermissionError(errno.EACCES, "a cut-down copy may not change", name)

    audit.listen(["open", "os.mkdir", *_PATHS_CHANGED], refuse)
    if confined:
        confinement.confine(own)
        if warning := confinement.gap():
            print(warning, file=sys.stderr)


def changed_paths(event: str, args: tuple[Any, ...]) -> list[Any]:
    """The paths that an audit event is about to change. A descriptor is no path."""
    if event == "open":
        name, _, flags = args
        # Opening a folder for writing makes a temporary file that has no name.
        names = [name] if flags & _WRITING and not os.path.isdir(name) else []
    elif event == "os.mkdir":
        names = [] if os.path.isdir(args[0]) else [args[0]]
    else:
        names = [args[position] for position in _PATHS_CHANGED.get(event, ())]
    return [name for name in names if not isinstance(name, int)]
