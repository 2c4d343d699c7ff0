"""Writing a file or a folder so that an interruption leaves the old one or the new one, whole."""

import contextlib
import ctypes
import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A path at which to create a file or a folder, which takes the place of `path` if the block ends well.

    The new one keeps the old one's mode, and a symbolic link is followed. Missing parents are created.
    """
    path = Path(path).expanduser().resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name[:40]}.") as scratch:
        new = Path(scratch, path.name)
        yield new
        _flush(new)
        if path.exists():
            shutil.copymode(path, new)
        if not (path.is_dir() and new.is_dir()):
            new.replace(path)
        elif not _exchange(new, path):
            _replace_in_two_steps(new, path, aside=Path(f"{scratch}.old"))


def digest(files: Iterable[Path]) -> str:
    """A SHA-256 of the files' contents, in the order given, by which a reader can tell that they are still whole."""
    hashes = hashlib.sha256()
    for file in files:
        with file.open("rb") as stream:
            hashes.update(hashlib.file_digest(stream, "sha256").digest())
    return hashes.hexdigest()


def _flush(written: Path) -> None:
    """Otherwise a power cut may find the rename on the disk, and the contents not."""
    for file in filter(Path.is_file, [written, *written.rglob("*")]):
        with file.open("ab") as stream:
            os.fsync(stream.fileno())


def _exchange(one: Path, other: Path) -> bool:
    """Swaps two folders in one step, if the system and the file system can."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return swap is not None and swap(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE) == 0


def _replace_in_two_steps(new: Path, folder: Path, aside: Path) -> None:
    """The old folder waits outside the scratch folder, so that no clean-up deletes it before the new one stands."""
    try:
        folder.rename(aside)
        new.rename(folder)
    finally:
        if not folder.exists():
            aside.rename(folder)
        shutil.rmtree(aside, ignore_errors=True)
