"""The on-disk cache. Entries appear whole or not at all, so that processes can share it."""

import hashlib
import os
import uuid
from pathlib import Path

import platformdirs


def cache_path(section: str, *key: object) -> Path:
    """Where the entry for `key` lives. `GPULIB_CACHE` moves the whole cache."""
    folder = Path(os.environ.get("GPULIB_CACHE") or platformdirs.user_cache_dir("gpulib"), section)
    folder.mkdir(parents=True, exist_ok=True)
    return folder.absolute() / hashlib.sha256(repr(key).encode()).hexdigest()[:32]


def write_whole(path: Path, data: bytes) -> None:
    """Write a file so that a reader, or a kill, never finds half of it."""
    partial = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
