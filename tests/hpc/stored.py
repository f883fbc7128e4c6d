"""The stored checkpoint: a streamed search that was stopped within its second rung.

`python -m tests.hpc.stored` makes it anew. Once a format is released, its checkpoint must stay.
"""

import json
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

from dask_halving.engine.checkpoint import Checkpoint
from tests.hpc.desk import Desk
from tests.hpc.searches import make_data, make_search

FOLDER = Path(__file__).resolve().with_name("format_1")
DESK = Desk("desk")
"""Relative, since the models hold it."""
ROWS_SAVED = 9 * 600 + 3 * 2 * 200
"""All of the first rung, and two batches of the second for three candidates on two folds."""


def search(folder):
    return make_search("partial_fit", DESK, checkpoint=folder, n_jobs=1)


def header(folder):
    return json.loads(Path(folder, "dask-halving", "search.json").read_text())


def main():
    save = Checkpoint.save

    def save_and_stop(self, shelf, models):
        save(self, shelf, models)
        if DESK.rows >= ROWS_SAVED:
            raise SystemExit(DESK.rows != ROWS_SAVED)

    shutil.rmtree(FOLDER, ignore_errors=True)
    with (
        tempfile.TemporaryDirectory() as scratch,
        chdir(scratch),
        patch.object(Checkpoint, "save", save_and_stop),
        # Together these make every task feed a single batch.
        patch("dask_halving.training.feeding.REREAD_RATIO", 0),
        patch("dask_halving.engine.runner.TASK_SECONDS", (0, 0)),
    ):
        DESK.order(pause=1e-4)
        search(FOLDER).fit(*make_data())


if __name__ == "__main__":
    main()
