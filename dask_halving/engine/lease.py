"""One live search per checkpoint folder, without the file locks that cluster file systems lack.

Each search writes a lease of its own and keeps renewing it. A lease whose process is gone, or that
has stopped changing, is stale.
"""

import json
import os
import re
import socket
import threading
import time
import uuid
from contextlib import suppress
from typing import Any

import psutil

RENEW_SECONDS = 1.0
STALE_SECONDS = 10.0


def _process(pid: int) -> float | None:
    """When it started, which tells it from a later process with the same id."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else process.create_time()
    return None


class Lease:
    def __init__(self, fs: Any, folder: str) -> None:
        self.fs, self.folder = fs, folder
        self.path = f"{folder}/lease-{uuid.uuid4().hex}"
        # Containers on one host may share its name, but not its process ids.
        host = [socket.gethostname(), round(_process(1) or 0)]
        self.holder = {"host": host, "pid": os.getpid(), "since": _process(os.getpid())}
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def acquire(self) -> None:
        self._renew()
        self._renewer.start()
        self.fs.invalidate_cache()
        for path in self.fs.ls(self.folder, detail=False):
            name = path.rsplit("/", 1)[-1]
            if re.fullmatch("lease-[0-9a-f]{32}", name) and not self.path.endswith(name):
                self._outlast(path)

    def _renew(self) -> None:
        self.fs.pipe_file(self.path, json.dumps({**self.holder, "at": time.time()}).encode())

    def _keep_renewing(self) -> None:
        while not self._released.wait(RENEW_SECONDS) and self.held():
            with suppress(OSError):  # The search reports a full disk when it next saves.
                self._renew()

    def _outlast(self, path: str) -> None:
        """Remove another search's lease once it proves stale."""
        with suppress(FileNotFoundError):
            first = self.fs.cat_file(path)
            holder: dict[str, Any] = {}
            with suppress(ValueError):
                holder = json.loads(first)
            if holder.get("host") == self.holder["host"]:
                since = _process(holder["pid"])
                live = since is not None and abs(since - holder["since"]) < 2
            else:
                give_up = time.monotonic() + STALE_SECONDS
                while not (live := self.fs.cat_file(path) != first) and time.monotonic() < give_up:
                    time.sleep(RENEW_SECONDS / 4)
            if live:
                raise RuntimeError(
                    f"Another search is running in the checkpoint {self.folder} (process "
                    f"{holder.get('pid')} on {holder.get('host', ['another host'])[0]}). "
                    "Stop it, or use another folder."
                )
            self.fs.rm_file(path)

    def held(self) -> bool:
        self.fs.invalidate_cache()
        return bool(self.fs.exists(self.path))

    def release(self) -> None:
        self._released.set()
        if self._renewer.is_alive():
            self._renewer.join()
        with suppress(OSError):
            self.fs.rm_file(self.path)
