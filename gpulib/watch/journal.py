"""The journal of a run: one file, to which each of its processes appends entries as it goes.

    {"format": 1}
    Began {"pid": 512, "time": 81.2, "number": 1}
    Faulted {"pid": 512, "time": 81.3, "fault": {"kind": "race", ...}, ...}

An entry is a dataclass, and any module may define its own. An array in one lies in a file beside
the journal. Nothing is held back to the end, since a pool's worker may be killed at any time.
"""

import json
import os
import time
import uuid
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from gpulib.faults import GpulibError, Pointer

FORMAT = 1
FILE = "journal"
# A process that cannot write an entry removes this file. That works on a full disk too.
_WHOLE = "whole"

folders: list[Path] = []  # of the runs that this process is part of, outermost first


@dataclass(frozen=True, kw_only=True, eq=False)
class Entry:
    pid: int = field(default_factory=os.getpid, repr=False)
    time: float = field(default_factory=time.monotonic, repr=False)


SomeEntry = TypeVar("SomeEntry", bound=Entry)


def begin(folder: Path) -> None:
    (folder / FILE).write_bytes(json.dumps({"format": FORMAT}).encode() + b"\n")
    (folder / _WHOLE).touch()


def write(entry: Entry) -> None:
    """Add to the journal of each run that this process is part of."""
    for folder in folders:
        _write_to(folder, entry)


def _write_to(folder: Path, entry: Entry) -> None:
    try:
        line = _line(folder, entry)
        # Opened each time: the program may close a descriptor, and get its number for a file.
        file = os.open(f"{folder}/{FILE}", os.O_WRONLY | os.O_APPEND)
        try:
            is_written = os.write(file, line) == len(line)
        finally:
            os.close(file)
    except OSError:
        is_written = False
    if not is_written:
        with suppress(OSError):
            os.unlink(folder / _WHOLE)


def _line(folder: Path, entry: Entry) -> bytes:
    plain = msgspec.to_builtins(entry, str_keys=True, enc_hook=lambda value: _encode(folder, value))
    return f"{type(entry).__name__} {json.dumps(plain)}\n".encode()


def _encode(folder: Path, value: Any) -> Any:
    if isinstance(value, Pointer):
        return {"&": [int(value), value.text]}
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        raise TypeError(f"a journal holds plain data, and no {type(value).__name__}.")
    name = f"{uuid.uuid4().hex}.npy"
    np.save(folder / name, value, allow_pickle=False)
    return name


class Journal:
    """What a run had written by now, from the byte `start` on.

    The run may have been of a copy. `copied_to` is then taken off the front of each path.
    """

    def __init__(self, folder: Path, start: int = 0, copied_to: str = "") -> None:
        self.folder, self.end, self.copied_to = folder, start, copied_to
        self._prefix = json.dumps(copied_to)[1:-1].encode()
        self.is_whole = (folder / _WHOLE).exists()  # no entry was lost
        self._lines: defaultdict[bytes, list[bytes]] = defaultdict(list)
        self._entries: dict[type, list[Any]] = {}
        try:
            self._read()
        except OSError:
            self.is_whole = False

    def _read(self) -> None:
        with open(self.folder / FILE, "rb") as file:
            file.seek(self.end)
            for line in file:
                if not line.endswith(b"\n"):  # it is being written
                    break
                if self.end == 0 and (version := json.loads(line)["format"]) != FORMAT:
                    raise GpulibError(f"{file.name} has format {version}, and not {FORMAT}.")
                self.end += len(line)
                self._take(line)

    def _take(self, line: bytes) -> None:
        name, _, content = line.replace(self._prefix, b"").partition(b" ")
        self._lines[name].append(content)

    def add(self, entry: Entry) -> None:
        """One more entry, from this process. It counts even if the disk is full."""
        _write_to(self.folder, entry)
        self._take(_line(self.folder, entry))

    def all(self, kind: type[SomeEntry]) -> list[SomeEntry]:
        """The entries of one class, in the order in which they were written."""
        if kind not in self._entries:
            self._entries[kind] = []
            for line in self._lines[kind.__name__.encode()]:
                try:
                    plain = json.loads(line, object_hook=_with_pointers)
                except ValueError:  # a full disk cut it off
                    self.is_whole = False
                    continue
                entry = msgspec.convert(plain, kind, str_keys=True, dec_hook=self._array)
                self._entries[kind].append(entry)
        return self._entries[kind]

    def latest(self, kind: type[SomeEntry]) -> dict[int, SomeEntry]:
        """Each process's last entry of one class, by its pid."""
        return {entry.pid: entry for entry in self.all(kind)}

    def _array(self, _kind: type, name: str) -> np.ndarray:
        return np.asarray(np.load(self.folder / name, mmap_mode="r"))


def _with_pointers(members: dict[str, Any]) -> Any:
    return Pointer(*members["&"]) if "&" in members else members
