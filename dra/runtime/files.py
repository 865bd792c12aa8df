"""Reading manifests from files, folders and standard input."""

import os
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from dra.api.errors import InputError
from dra.api.text import printable
from dra.manifests.reader import MOST_BYTES, documents, too_large

__all__ = ["documents", "file_stamps", "read_documents"]

MOST_FILES = 10_000

_STANDARD_INPUT = "-"
_SUFFIXES = (".yaml", ".yml", ".json")


def file_stamps(paths: Sequence[str]) -> list[object] | None:
    """It changes when the files do. None if they can be read only once. Raises InputError."""
    stamps: list[object] = []
    for path in _files(paths):
        if path == _STANDARD_INPUT:
            return None
        with suppress(OSError):  # Reading it says what is wrong.
            found = Path(path).stat()
            if not stat.S_ISREG(found.st_mode):
                return None
            stamps.append((path, found.st_ino, found.st_mtime_ns, found.st_size))
    return stamps


def read_documents(paths: Sequence[str]) -> Iterator[tuple[str, list[Any]]]:
    """Each file's name and its documents. A path is a file, a folder or "-". Raises InputError."""
    # Read everything first, so that too much is refused before any of it is parsed.
    contents: dict[str, bytes] = {}
    room = MOST_BYTES
    for path in dict.fromkeys(_files(paths)):
        source = "standard input" if path == _STANDARD_INPUT else path
        contents[source] = data = _read(path, room + 1)
        room -= len(data)
        if room < 0:
            raise too_large(printable(source))
    return _parsed(contents)


def _parsed(contents: dict[str, bytes]) -> Iterator[tuple[str, list[Any]]]:
    for source in list(contents):
        yield source, documents(contents.pop(source), source)


def _files(paths: Sequence[str]) -> Iterator[str]:
    for path in paths:
        # Unlike Path's, this test does not raise, and does not take "" for the current folder.
        if path == _STANDARD_INPUT or not os.path.isdir(path):  # noqa: PTH112
            yield path
            continue
        found = []
        for folder, folders, names in os.walk(path, onerror=_refuse):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            files = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
            found += [str(file) for file in files if _is_manifest(file)]
            if len(found) > MOST_FILES:
                raise InputError(
                    f"{printable(path)} holds more than the limit of {MOST_FILES:,} files. "
                    "Name a smaller folder."
                )
        if not found:
            raise InputError(f"{printable(path)} holds no .yaml, .yml or .json file. Check -f.")
        yield from found


def _is_manifest(file: Path) -> bool:
    """Opening a pipe would wait for ever. A broken link is kept, to be reported."""
    try:
        return file.suffix.lower() in _SUFFIXES and stat.S_ISREG(file.stat().st_mode)
    except OSError:
        return True


def _read(path: str, most: int) -> bytes:
    try:
        if path != _STANDARD_INPUT:
            with Path(path).open("rb") as file:
                return file.read(most)
        if sys.stdin is None:
            raise InputError("Standard input is closed. Check -f.")
        return sys.stdin.buffer.read(most)
    except OSError as error:
        error.filename = path
        _refuse(error)


def _refuse(error: OSError) -> NoReturn:
    name = printable(str(error.filename))
    raise InputError(f'Cannot read "{name}": {error.strerror}. Check -f.') from None
