"""Keeping a copy of a program from changing anything outside its own folder.

Linux can do that without privileges, in C libraries and child processes too. Landlock refuses to
write, make or remove a file elsewhere. It does not cover a file's mode, owner, times or extended
attributes. So a seccomp filter hands the calls that set those to the keeper, which looks at the
path. Outside the folder they succeed, and do nothing.

This guards against accidents. It is no sandbox: the network, for one, stays open.
"""

import ctypes
import errno
import fcntl
import os
import platform
import resource
import select
import socket
import struct
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from gpulib.watch import audit

SHARED_MEMORY = Path("/dev/shm")  # multiprocessing's locks, and a DataLoader's batches
# The variables that move the libraries' caches. gpulib's own still serves when it is read-only.
CACHE_VARIABLES = (
    "CUDA_CACHE_PATH",
    "CUPY_CACHE_DIR",
    "IPYTHONDIR",
    "NUMBA_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "TRITON_CACHE_DIR",
    "PYTORCH_KERNEL_CACHE_PATH",
)

_CLOCK_TICK = 0.02  # seconds by which a new file's time may lag behind the clock

# From linux/landlock.h. The three calls have these numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_WRITE_FILE, _TRUNCATE = 1 << 1, 1 << 14
_REMOVE_OR_MAKE = 0b1_1111_1111_0000  # a file or a folder of any type
_REFER = 1 << 13  # to move or link from one folder to another
_RIGHTS_BY_VERSION = {1: _WRITE_FILE | _REMOVE_OR_MAKE, 2: _REFER, 3: _TRUNCATE}

# From linux/prctl.h, linux/seccomp.h and linux/filter.h.
_NO_NEW_PRIVILEGES, _SET_FILTER, _NEW_LISTENER, _CONTINUE = 38, 1, 8, 1
_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_NOTIFICATION = struct.Struct("QIIiIQ6Q")  # id, pid, flags, call, architecture, address, arguments
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_NUMBER, _ARCHITECTURE = 0, 4  # in seccomp_data
_WORKING_FOLDER = -100  # AT_FDCWD

# For each machine: AUDIT_ARCH_*, the number of `seccomp`, and the calls of the chmod, chown, utime,
# setxattr, removexattr and truncate families, by how their first arguments name the file.
_NEWER = (452, 463, 466, 469)  # fchmodat2, setxattrat, removexattrat, file_setattr
_MACHINES: dict[str, tuple[int, int, dict[str, tuple[int, ...]]]] = {
    "x86_64": (
        0xC000003E,
        317,
        {
            "path": (76, 90, 92, 94, 132, 235, 188, 189, 197, 198),
            "descriptor": (91, 93, 190, 199),
            "both": (260, 261, 268, 280, *_NEWER),
        },
    ),
    "aarch64": (
        0xC00000B7,
        277,
        {"path": (5, 6, 14, 15, 45), "descriptor": (7, 16, 52, 55), "both": (53, 54, 88, *_NEWER)},
    ),
}


@cache
def gap() -> str | None:
    """What this system lacks, if it cannot keep a copy inside its folder."""
    if _landlock_version() == 0:
        return "Landlock (Linux 5.13 or later, switched on)"
    with ThreadPoolExecutor(1) as trial:  # a filter binds only the thread that asks for it
        listener = trial.submit(_filter_metadata).result()
    if listener is None:
        return "seccomp's notifications, on x86-64 or ARM64"
    os.close(listener)
    return None


def own_folders(folder: Path, run_folder: Path) -> list[Path]:
    """Where a copy may write. The copies of one runner share their caches."""
    return [folder, run_folder, run_folder.parent / "caches"]


def move_caches(run_folder: Path) -> None:
    """For all copies from now on. A library may read its variable as soon as it is imported."""
    caches = own_folders(run_folder, run_folder)[-1]
    caches.mkdir(exist_ok=True)
    os.environ.update({name: str(caches / name.lower()) for name in CACHE_VARIABLES})


def enter(folder: Path, run_folder: Path, confined: bool, keeper: socket.socket) -> None:
    """Make this process, and all that it starts, a copy that lives in `folder`.

    Python's own changes to the files that exist elsewhere are refused. If `confined`, so are new
    files, and the operating system refuses all changes, as far as it can: see `gap`.
    """
    own = own_folders(folder, run_folder)
    # A copy must not come to depend on a temporary file that an earlier one left.
    tempfile.tempdir = os.environ["TMPDIR"] = tempfile.mkdtemp(prefix="", dir=run_folder)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _refuse_in_python(own, confined)
    if not confined:
        return
    if version := _landlock_version():
        _checked(_prctl(_NO_NEW_PRIVILEGES, 1))
        _restrict_writing([*own, SHARED_MEMORY], version)
    if (listener := _filter_metadata()) is not None:
        socket.send_fds(keeper, [b"."], [listener])
        os.close(listener)


def _refuse_in_python(own: list[Path], confined: bool) -> None:
    started = time.time() - _CLOCK_TICK

    def is_protected(path: Path) -> bool:
        if any(map(path.is_relative_to, [*own, Path("/proc")])):
            return False
        if path.is_dir() and any(path.iterdir()):
            return True
        if path.exists() and not (path.is_file() or path.is_dir()):  # a device, or a pipe
            return False
        if confined and not path.is_relative_to(SHARED_MEMORY):
            return True
        return path.exists() and path.stat().st_mtime < started

    def refuse(event: str, args: tuple[Any, ...]) -> None:
        for path in audit.changed_paths(event, args):
            if is_protected(path):
                raise PermissionError(errno.EACCES, "a copy may not change", str(path))

    audit.listen(audit.CHANGES, refuse)


def _restrict_writing(folders: list[Path], version: int) -> None:
    known = sum(rights for since, rights in _RIGHTS_BY_VERSION.items() if since <= version)
    # The GPU is driven through device files, and its driver names its threads through /proc.
    devices = [path for path in _device_files() if path.is_char_device()]
    rules = dict.fromkeys(
        [*devices, Path("/dev/pts"), Path("/proc")], known & (_WRITE_FILE | _TRUNCATE)
    )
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


def _filter_metadata() -> int | None:
    """The descriptor on which `answer` hears of this thread's calls, if the system gives one."""
    if platform.machine() not in _MACHINES:
        return None
    architecture, seccomp, calls = _MACHINES[platform.machine()]

    def instruction(code: int, value: int, skip_if_equal: int = 0, skip_if_not: int = 0) -> bytes:
        return struct.pack("HBBI", code, skip_if_equal, skip_if_not, value)

    program = [
        instruction(_LOAD, _ARCHITECTURE),
        instruction(_JUMP_IF_EQUAL, architecture, skip_if_equal=1),
        instruction(_RETURN, _ALLOW),
        instruction(_LOAD, _NUMBER),
    ]
    for number in (number for numbers in calls.values() for number in numbers):
        program.append(instruction(_JUMP_IF_EQUAL, number, skip_if_not=1))
        program.append(instruction(_RETURN, _NOTIFY))
    program.append(instruction(_RETURN, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    _prctl(_NO_NEW_PRIVILEGES, 1)
    listener = _syscall(seccomp, _SET_FILTER, _NEW_LISTENER, header)
    return listener if listener >= 0 else None


def answer(listener: int, own: list[Path]) -> None:
    """In the keeper: let a copy's call go ahead, unless it is about a file elsewhere."""
    poll = select.poll()
    poll.register(listener, select.POLLIN)
    if not any(events & select.POLLIN for _, events in poll.poll(0)):  # the copy has ended
        return
    with suppress(OSError):  # its process is gone
        received = fcntl.ioctl(listener, _RECEIVE, bytes(_NOTIFICATION.size))
        identifier, pid, _, call, _, _, first, second, *_ = _NOTIFICATION.unpack(received)
        may_go_ahead = False
        with suppress(OSError, OverflowError, RuntimeError):  # a bad address, or a loop of links
            path = _file_named(pid, call, first, second)
            may_go_ahead = not path.exists() or any(map(path.is_relative_to, [*own, SHARED_MEMORY]))
        response = struct.pack("QqiI", identifier, 0, 0, _CONTINUE if may_go_ahead else 0)
        fcntl.ioctl(listener, _SEND, response)


def _file_named(pid: int, call: int, first: int, second: int) -> Path:
    calls = _MACHINES[platform.machine()][2]
    descriptor, address = ctypes.c_int(first).value, second if call in calls["both"] else 0
    if call in calls["path"]:
        descriptor, address = _WORKING_FOLDER, first
    name = ""
    if address:
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            name = os.fsdecode(os.pread(memory.fileno(), 4096, address).partition(b"\0")[0])
    start = "cwd" if descriptor == _WORKING_FOLDER else f"fd/{descriptor}"
    return Path(f"/proc/{pid}", start, name.replace("/proc/self/", f"/proc/{pid}/")).resolve()


def _landlock_version() -> int:
    """0 if there is no Landlock."""
    if platform.system() != "Linux":
        return 0
    return max(0, _syscall(_CREATE_RULESET, 0, 0, _ASK_VERSION))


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
