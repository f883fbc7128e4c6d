"""Kill workers or the client at random moments, and compare with the undisturbed result.

python -m tests.benchmarks.soak 50
"""

import random
import sys
import tempfile
import time
from dataclasses import dataclass

import dask.array as da

from tests.conftest import wait_until
from tests.hpc.desk import PATIENCE, Desk
from tests.hpc.processes import Script, disposable_cluster, kill_workers
from tests.hpc.searches import RESOURCES, make_data, make_search, undisturbed

KINDS = [*RESOURCES, "pipeline", "forest"]
VICTIMS = ["one worker", "all workers", "client", "everything"]
SECONDS = 2.0
"""How long the estimators of a search sleep in all, so that there is time to kill it."""


@dataclass(frozen=True)
class Run:
    kind: str
    kills: list[str]
    """Those that came while the search was still running."""
    equal: bool


def soak(seed, client):
    chance, kind = random.Random(seed), KINDS[seed % len(KINDS)]
    expected, (X, y) = undisturbed(kind), make_data()
    if chance.random() < 0.5:
        X, y = da.from_array(X, (700, -1)), da.from_array(y, 900)
    moments = sorted(chance.uniform(0, 0.9) for _ in range(chance.randint(1, 3)))
    kills = []
    with tempfile.TemporaryDirectory() as folder:
        desk = Desk(f"{folder}/desk").order(pause=SECONDS / expected.rows)
        arguments = make_search(kind, desk, checkpoint=folder), X, y, client.scheduler.address
        script = Script(*arguments)
        try:
            for moment in moments:
                victim, rows = chance.choice(VICTIMS), moment * expected.rows
                wait_until(lambda n=rows, s=script: desk.rows >= n or s.ended, PATIENCE)
                time.sleep(chance.uniform(0, 0.05))
                if script.ended:
                    break
                kills.append(victim)
                if victim != "client":
                    kill_workers(client, 1 if victim == "one worker" else None)
                if victim in ("client", "everything"):
                    script.kill()
                    script = Script(*arguments)
            return Run(kind, kills, script.result() == expected.result)
        finally:
            script.kill()


def main(seeds):
    runs = []
    with disposable_cluster(2) as client:
        for seed in seeds:
            start = time.monotonic()
            runs.append(soak(seed, client))
            print(f"{seed}: {runs[-1]} in {time.monotonic() - start:.1f} s", flush=True)
    equal, kills = sum(run.equal for run in runs), sum(len(run.kills) for run in runs)
    print(f"{equal} of {len(runs)} results equal the undisturbed ones, after {kills} kills.")
    return equal != len(runs)


if __name__ == "__main__":
    sys.exit(main(range(*map(int, sys.argv[1:] or ["50"]))))
