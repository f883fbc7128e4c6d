"""A search's outcomes and unfinished models, in a folder. docs/hpc.md describes the format."""

import json
import os
import uuid
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import Any

import fsspec

from dask_halving.engine.journal import JOURNAL_NAME, Journal, explaining
from dask_halving.engine.lease import Lease
from dask_halving.policy.records import Outcome
from dask_halving.training.problem import Saved

FORMAT = 1
SUBFOLDER = "dask-halving"
HEADER = "search.json"
MODELS_NAME = r"models-[0-9a-f]{32}\.pkl(\.part)?"

Key = tuple[str, int, int]
"""The shelf, the candidate and the fold."""


class Checkpoint:
    def __init__(self, journal: Journal, lease: Lease) -> None:
        self.journal, self.lease = journal, lease
        self.outcomes: list[Outcome] = []
        self._models: dict[Key, dict[str, Any]] = {}
        self._uses: Counter[str] = Counter()
        self._header: dict[str, Any] = {}
        try:
            with suppress(FileNotFoundError):
                self._header = json.loads(journal.fs.cat_file(f"{journal.folder}/{HEADER}"))
        except ValueError:
            raise ValueError(
                f"{journal.folder}/{HEADER} is damaged. Restore it, or use an empty folder."
            ) from None
        if self._header.get("format", FORMAT) > FORMAT:
            raise ValueError(
                f"The checkpoint {journal.folder} has format {self._header['format']}, which is "
                f"newer than this version's format {FORMAT}. Upgrade dask_halving."
            )

    @property
    def seed(self) -> int | None:
        """The seed of the search that began here, which may have drawn it at random."""
        return self._header.get("seed")

    def resume(self, seed: int, identity: Mapping[str, str]) -> None:
        """Load what was saved, if it was saved by this very search."""
        journal = self.journal
        if not self._header:
            if journal.files(JOURNAL_NAME):
                raise ValueError(f"{journal.folder} has lost its {HEADER}. Use an empty folder.")
            self._header = {"format": FORMAT, "seed": seed, "identity": dict(identity)}
            journal.put(HEADER, json.dumps(self._header, indent=1).encode())
        saved = self._header["identity"]
        if changed := [name for name in identity if saved.get(name) != identity[name]]:
            raise ValueError(
                f"The checkpoint {journal.folder} belongs to another search. What differs: "
                f"{', '.join(changed)}. Restore the earlier settings and data, or use a new folder."
            )
        for record in journal.records():
            self.outcomes += [Outcome(**fields) for fields in record.get("outcomes", ())]
            self._index(record)
        for name in journal.files(MODELS_NAME):
            if not self._uses[name]:
                journal.remove(name)

    def _index(self, record: Mapping[str, Any]) -> list[str]:
        """Note where the record's models are, and return the files that they supersede."""
        superseded = []
        for entry in record.get("models", ()):
            key = record["shelf"], entry["candidate"], entry["fold"]
            superseded += self._drop(key)
            self._models[key] = {**entry, "file": record["file"]}
            self._uses[record["file"]] += 1
        return superseded

    def _drop(self, key: Key) -> list[str]:
        if key not in self._models:
            return []
        name = self._models.pop(key)["file"]
        self._uses[name] -= 1
        return [] if self._uses[name] else [name]

    def _check_lease(self) -> None:
        if not self.lease.held():
            raise RuntimeError(
                f"The checkpoint {self.journal.folder} was removed, or another search took it over."
            )

    def record(self, outcomes: Sequence[Outcome]) -> None:
        self._check_lease()
        self.journal.append({"outcomes": [asdict(outcome) for outcome in outcomes]})

    def save(self, shelf: str, models: Sequence[Saved]) -> None:
        self._check_lease()
        name = f"models-{uuid.uuid4().hex}.pkl"
        entries, start = [], 0
        for saved in models:
            fields = {field: value for field, value in vars(saved).items() if field != "model"}
            stop = start + len(saved.model)
            entries.append({**fields, "bytes": [start, stop], "crc32": zlib.crc32(saved.model)})
            start = stop
        self.journal.put(name, b"".join(saved.model for saved in models))
        record = {"shelf": shelf, "file": name, "models": entries}
        self.journal.append(record)
        for superseded in self._index(record):
            self.journal.remove(superseded)

    def load(self, shelf: str, candidate: int, fold: int) -> Saved | None:
        """None also for a model whose file is missing or damaged: it is trained again."""
        entry = self._models.get((shelf, candidate, fold))
        if entry is None:
            return None
        start, stop = entry["bytes"]
        path = f"{self.journal.folder}/{entry['file']}"
        try:
            model = self.journal.fs.cat_file(path, start, stop) if stop > start else b""
        except FileNotFoundError:
            return None
        if zlib.crc32(model) != entry["crc32"]:
            return None
        leg, window, batch = entry["position"]
        details = {name: entry[name] for name in ("seconds", "error", "zeros") if name in entry}
        return Saved(candidate, fold, (leg, window, batch), model, **details)

    def discard(self, unwanted: Callable[[str, int], bool]) -> None:
        """Delete the models for whose shelf and candidate `unwanted` holds."""
        for key in [key for key in self._models if unwanted(*key[:2])]:
            for name in self._drop(key):
                self.journal.remove(name)


@contextmanager
def open_checkpoint(location: str | os.PathLike[str] | None) -> Iterator[Checkpoint | None]:
    if location is None:
        yield None
        return
    fs, path = fsspec.core.url_to_fs(os.fspath(location))
    folder = f"{path.rstrip('/')}/{SUBFOLDER}"
    lease = Lease(fs, folder)
    try:
        with explaining(folder):
            fs.makedirs(folder, exist_ok=True)
            lease.acquire()
        yield Checkpoint(Journal(fs, folder), lease)
    finally:
        lease.release()
