"""A folder through which a test watches and steers estimators in other processes."""

import json
import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

from tests.conftest import wait_until

PATIENCE = 120


@dataclass(frozen=True)
class Desk:
    folder: str

    def order(self, *, pause=0.0, hold_at=None, die_at=None):
        """Sleep `pause` seconds a row. Once so many rows are fed, stand still, or die."""
        Path(self.folder).mkdir(exist_ok=True)
        draft = Path(self.folder, "draft")
        draft.write_text(json.dumps({"pause": pause, "hold_at": hold_at, "die_at": die_at}))
        draft.replace(Path(self.folder, "orders"))
        return self

    def _orders(self):
        return json.loads(Path(self.folder, "orders").read_text())

    def entries(self):
        log = Path(self.folder, "log")
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        return [tuple(map(int, line.split())) for line in lines]

    @property
    def rows(self):
        return sum(rows for rows, _ in self.entries())

    @property
    def pids(self):
        return {pid for _, pid in self.entries()}

    def feed(self, rows):
        with open(Path(self.folder, "log"), "a") as log:
            log.write(f"{rows} {os.getpid()}\n")
        orders = self._orders()
        if orders["die_at"] is not None and self.rows >= orders["die_at"]:
            os.kill(os.getpid(), signal.SIGKILL)
        give_up = time.monotonic() + PATIENCE
        while orders["hold_at"] is not None and self.rows >= orders["hold_at"]:
            assert time.monotonic() < give_up, "held for too long"
            time.sleep(0.05)
            orders = self._orders()
        time.sleep(orders["pause"] * rows)

    def wait_for(self, rows):
        wait_until(lambda: self.rows >= rows, PATIENCE)
