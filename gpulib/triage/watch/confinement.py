"""Keeping a cut-down copy of a program from changing anything outside its own folder.

With a statement gone, the rest may overwrite a result with rubbish, or empty the wrong folder.
Linux can prevent that without privileges, in C libraries and child processes too. Landlock refuses
to write, make or remove a file elsewhere. It does not cover a file's mode, owner, times or extended
attributes, so a seccomp filter makes the calls that set those do nothing.

This guards against accidents. It is no sandbox: the network, for one, stays open.
"""

import ctypes
import errno
import os
import platform
import struct
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpulib.triage.watch import caches

SHARED_MEMORY = Path("/dev/shm")  # multiprocessing's locks, and a DataLoader's batches

_SCRATCH = "GPULIB_SCRATCH"

# From linux/landlock.h. The three calls have these numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_WRITE_FILE, _TRUNCATE = 1 << 1, 1 << 14
_REMOVE_OR_MAKE = 0b1_1111_1111_0000  # a file or a folder of any type
_REFER = 1 << 13  # to move or link from one folder to another
_RIGHTS_BY_VERSION = {1: _WRITE_FILE | _REMOVE_OR_MAKE, 2: _REFER, 3: _TRUNCATE}

# From linux/prctl.h, linux/seccomp.h and linux/filter.h.
_GET_SECCOMP, _SET_SECCOMP, _NO_NEW_PRIVILEGES, _FILTER_MODE = 21, 22, 38, 2
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _SKIP = 0x7FFF0000, 0x00050000  # a skipped call gives the errno in the low bits
_NUMBER, _ARCHITECTURE, _SECOND_ARGUMENT, _THIRD_ARGUMENT = 0, 4, 24, 32  # in seccomp_data


class _SystemCalls(NamedTuple):
    architecture: int  # AUDIT_ARCH_*
    utimensat: int
    other_setters: tuple[int, ...]  # the chmod, chown, utime, setxattr and removexattr families


_NEWER_SETTERS = (452, 463, 466, 469)  # fchmodat2, setxattrat, removexattrat, file_setattr
_SYSTEM_CALLS = {
    "x86_64": _SystemCalls(
        0xC000003E, 280, (90, 91, 268, 92, 93, 94, 260, 132, 235, 261, 188, 189, 190, 197, 198, 199)
    ),
    "aarch64": _SystemCalls(0xC00000B7, 88, (52, 53, 54, 55, 5, 6, 7, 14, 15, 16)),
}


def gap() -> str | None:
    """A warning, if this system cannot keep a copy inside its folder."""
    version = _landlock_version()
    if version == 0:
        lack, deed = "has no Landlock (Linux 5.13 or later, switched on)", "change"
    elif version < 3:
        lack, deed = "has a Landlock from before Linux 6.2", "empty"
    elif not _can_filter():
        lack, deed = "cannot filter system calls", "change the mode, owner or times of"
    else:
        return None
    return (
        f"This system {lack}, so a cut-down copy of the program could {deed} files outside its "
        "folder, through a C library or a program that it starts. Python's own changes are refused."
    )


def redirected(scratch: Path) -> dict[str, str]:
    """The environment variables that put the libraries' caches in `scratch`.

    Copies that are given the same `scratch` compile each kernel only once between them. gpulib's
    own cache stays where it is: it still serves when it can only be read.
    """
    moved = {name: str(scratch / name.lower()) for name in caches.VARIABLES}
    return {_SCRATCH: str(scratch)} | moved


def redirect(folder: Path) -> Path:
    """Send this process's caches and temporary files to a scratch folder, and return that."""
    scratch = Path(os.environ.get(_SCRATCH) or folder / ".scratch")
    scratch.mkdir(exist_ok=True)
    os.environ.update(redirected(scratch))
    # A copy must not come to depend on a temporary file that an earlier one left.
    tempfile.tempdir = os.environ["TMPDIR"] = tempfile.mkdtemp(dir=scratch)
    return scratch


def confine(folders: Iterable[Path]) -> None:
    """From now on, this thread and all that it starts can change files only under `folders`.

    It does as much of that as the system allows. `gap` says what is missing.
    """
    version = _landlock_version()
    if version or _can_filter():
        _checked(_prctl(_NO_NEW_PRIVILEGES, 1))  # both mechanisms demand it
    if version:
        _restrict_writing([*folders, SHARED_MEMORY], version)
    if _can_filter():
        _freeze_metadata(_SYSTEM_CALLS[platform.machine()])


def _restrict_writing(folders: list[Path], version: int) -> None:
    known = sum(rights for since, rights in _RIGHTS_BY_VERSION.items() if since <= version)
    # The GPU is driven through device files, and its driver names its threads through /proc.
    devices = [path for path in _device_files() if path.is_char_device()]
    rules = dict.fromkeys([*devices, Path("/proc")], known & (_WRITE_FILE | _TRUNCATE))
    rules |= dict.fromkeys(folders, known)
    ruleset = _checked(_syscall(_CREATE_RULESET, struct.pack("Q", known), 8, 0))
    for path, rights in rules.items():
        with suppress(FileNotFoundError):
            descriptor = os.open(path, os.O_PATH)
            rule = struct.pack("=Qi", rights, descriptor)
            _checked(_syscall(_ADD_RULE, ruleset, _PATH_BENEATH, rule, 0))
            os.close(descriptor)
    _checked(_syscall(_RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)


def _device_files() -> list[Path]:
    patterns = ("*", "nvidia-caps*/*", "dri/*", "infiniband/*")
    return [path for pattern in patterns for path in Path("/dev").glob(pattern)]


def _freeze_metadata(calls: _SystemCalls) -> None:
    """A filter cannot see paths, so the calls succeed and do nothing, in the copy's folder too.

    Refusing them would break `shutil.copy`. The one exception is "set the times of this path to
    now": `Path.touch` takes its success to mean that the file exists.
    """

    def instruction(code: int, value: int, skip_if_equal: int = 0, skip_if_not: int = 0) -> bytes:
        return struct.pack("HBBI", code, skip_if_equal, skip_if_not, value)

    program = [
        instruction(_LOAD, _ARCHITECTURE),
        instruction(_JUMP_IF_EQUAL, calls.architecture, skip_if_equal=1),
        instruction(_RETURN, _ALLOW),
        instruction(_LOAD, _NUMBER),
    ]
    for number in (*calls.other_setters, *_NEWER_SETTERS):
        program += [instruction(_JUMP_IF_EQUAL, number, skip_if_not=1), instruction(_RETURN, _SKIP)]
    program += [
        instruction(_JUMP_IF_EQUAL, calls.utimensat, skip_if_equal=1),
        instruction(_RETURN, _ALLOW),
        instruction(_LOAD, _SECOND_ARGUMENT),  # the path
        instruction(_JUMP_IF_EQUAL, 0, skip_if_equal=3),
        instruction(_LOAD, _THIRD_ARGUMENT),  # the times, or null for now
        instruction(_JUMP_IF_EQUAL, 0, skip_if_not=1),
        instruction(_RETURN, _SKIP | errno.EPERM),
        instruction(_RETURN, _SKIP),
    ]
    code = ctypes.create_string_buffer(b"".join(program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    _checked(_prctl(_SET_SECCOMP, _FILTER_MODE, header))


def _landlock_version() -> int:
    """0 if there is no Landlock."""
    if platform.system() != "Linux":
        return 0
    return max(0, _syscall(_CREATE_RULESET, 0, 0, _ASK_VERSION))


def _can_filter() -> bool:
    is_known = platform.system() == "Linux" and platform.machine() in _SYSTEM_CALLS
    return is_known and _prctl(_GET_SECCOMP, 0) >= 0


def _syscall(*arguments: int | bytes) -> int:
    return ctypes.CDLL(None, use_errno=True).syscall(*map(_as_word, arguments))


def _prctl(option: int, second: int, third: int | bytes = 0) -> int:
    return ctypes.CDLL(None, use_errno=True).prctl(*map(_as_word, (option, second, third, 0, 0)))


def _as_word(argument: int | bytes) -> ctypes.c_long | bytes:
    return ctypes.c_long(argument) if isinstance(argument, int) else argument


def _checked(result: int) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"the copy cannot be confined: {os.strerror(number)}")
    return result
