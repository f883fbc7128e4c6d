"""An append-only list of JSON records, and files that appear whole or not at all."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from fsspec.implementations.local import LocalFileSystem

JOURNAL_NAME = r"journal-\d{9}\.jsonl"


class Journal:
    """Each run appends to a file of its own, so it never writes behind a torn record.

    Object stores cannot append, so there each record is a file.
    """

    def __init__(self, fs: Any, folder: str) -> None:
        self.fs, self.folder = fs, folder
        self.on_disk = isinstance(fs, LocalFileSystem)
        self._earlier = self.files(JOURNAL_NAME)
        self._number = int(self._earlier[-1][8:-6]) + 1 if self._earlier else 0

    def files(self, pattern: str) -> list[str]:
        names = (path.rsplit("/", 1)[-1] for path in self.fs.ls(self.folder, detail=False))
        return sorted(name for name in names if re.fullmatch(pattern, name))

    def records(self) -> Iterator[dict[str, Any]]:
        for name in self._earlier:
            lines = self.fs.cat_file(f"{self.folder}/{name}").splitlines()
            for number, line in enumerate(lines, 1):
                try:
                    yield json.loads(line)
                except ValueError:
                    if number < len(lines):
                        raise ValueError(
                            f"Line {number} of {self.folder}/{name} is damaged. Restore the file, "
                            "or start again in an empty folder."
                        ) from None

    def append(self, record: dict[str, Any]) -> None:
        name, line = f"journal-{self._number:09}.jsonl", json.dumps(record).encode() + b"\n"
        if self.on_disk:
            with explaining(self.folder):
                _write(f"{self.folder}/{name}", "ab", line)
        else:
            self.put(name, line)
            self._number += 1

    def put(self, name: str, content: bytes) -> None:
        path = f"{self.folder}/{name}"
        with explaining(self.folder):
            if not self.on_disk:
                self.fs.pipe_file(path, content)
                return
            try:
                _write(f"{path}.part", "wb", content)
                os.replace(f"{path}.part", path)
            finally:
                self.remove(f"{name}.part")

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.fs.rm_file(f"{self.folder}/{name}")


@contextmanager
def explaining(folder: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(
            error.errno,
            f"Could not write to the checkpoint {folder}: {error.strerror or error}. "
            "What it holds is intact. Free some disk space or fix the folder, and run again.",
        ) from error


def _write(path: str, mode: str, content: bytes) -> None:
    with open(path, mode) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
