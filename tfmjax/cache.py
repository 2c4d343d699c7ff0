"""Compiled programs on disk. The cache is the package's own, so that it changes nothing for other JAX code."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

from tfmjax.atomic import replacing

MOST_BYTES = 2**30
_CHECKSUM = hashlib.sha256().digest_size


def home() -> Path | None:
    """The folder for all that the package caches, or None if the user has turned caching off."""
    if (chosen := os.environ.get("TFMJAX_CACHE_DIR") or os.environ.get("JAX_COMPILATION_CACHE_DIR")) == "off":
        return None
    if chosen and "://" not in chosen:
        return Path(chosen).expanduser()
    with contextlib.suppress(RuntimeError):  # A service's user may have no home.
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tfmjax")
    return None


def _folder() -> Path:
    """What is in it gets run, so it is refused if another user could have written it."""
    if (parent := home()) is None:
        raise FileNotFoundError("The cache is off.")
    folder = parent / "programs"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if hasattr(os, "getuid") and (status.st_uid not in (0, os.getuid()) or status.st_mode & 0o022):
        raise PermissionError(f"Others can write to {folder}.")
    return folder


def writable_folder() -> Path:
    """For a caller that is there to fill the cache, and so wants an `OSError` that says why it cannot."""
    tempfile.TemporaryFile(dir=(folder := _folder())).close()
    return folder


def read(key: str) -> bytes | None:
    """None if the entry is missing or damaged; the next `write` then mends it."""
    try:
        path = _folder() / key
        whole = path.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        path.touch()
    return whole[_CHECKSUM:] if whole[:_CHECKSUM] == hashlib.sha256(whole[_CHECKSUM:]).digest() else None


def write(key: str, content: bytes) -> None:
    """Past `MOST_BYTES`, the least recently used entries go. A folder that cannot be written costs only time."""
    with contextlib.suppress(OSError):
        with replacing((folder := _folder()) / key) as new:
            new.write_bytes(hashlib.sha256(content).digest() + content)
        total = 0
        for entry in sorted(filter(Path.is_file, folder.iterdir()), key=lambda entry: -entry.stat().st_mtime):
            if (total := total + entry.stat().st_size) > MOST_BYTES:
                entry.unlink()
