"""The cache on disk. It only saves time, so one that is full, read-only or damaged is no error."""

import hashlib
import os
import uuid
from contextlib import suppress
from pathlib import Path

import platformdirs

_DIGEST_BYTES = 32


def cache_path(section: str, *key: object) -> Path:
    """Where the entry for `key` lives. `GPULIB_CACHE` moves the whole cache.

    Its folder is made if that can be done.
    """
    folder = Path(os.environ.get("GPULIB_CACHE") or platformdirs.user_cache_dir("gpulib"), section)
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder.absolute() / hashlib.sha256(repr(key).encode()).hexdigest()[:32]


def read_cached(path: Path) -> bytes | None:
    """Exactly what `write_cached` was given, or None if that is missing or damaged."""
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    digest, data = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
    return data if hashlib.sha256(data).digest() == digest else None


def write_cached(path: Path, data: bytes) -> None:
    """Keep an entry, if the cache can take it."""
    with suppress(OSError):
        write_whole(path, hashlib.sha256(data).digest() + data)


def write_whole(path: Path, data: bytes) -> None:
    """Write a file so that a reader, or a kill, never finds half of it."""
    partial = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
