"""A search on Slurm jobs that come and go. Run it again after a kill, and it resumes.

python examples/slurm.py --queue normal --interface ib0 --checkpoint "$SCRATCH/search"
"""

import argparse

import dask.array as da
import numpy as np
from dask_jobqueue import SLURMCluster
from distributed import Client
from scipy.stats import loguniform
from sklearn.linear_model import SGDClassifier

from dask_halving import HalvingRandomSearchCV


def make_data(n_rows):
    """Stands in for `da.from_zarr` on a file system that the compute nodes see."""
    random = da.random.default_rng(0)
    X = random.normal(size=(n_rows, 20), chunks=(50_000, 20))
    noise = random.normal(size=n_rows, chunks=50_000)
    return X, (X @ np.linspace(-1, 1, 20) + noise > 0).astype(int)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint", required=True, help="a folder to save to and resume from")
    parser.add_argument("--queue", help="the partition to submit to")
    parser.add_argument("--interface", help="the network that joins this host and the nodes")
    parser.add_argument("--jobs", type=int, default=4, help="the most jobs at a time")
    parser.add_argument("--rows", type=int, default=2_000_000)
    args = parser.parse_args()

    cluster = SLURMCluster(
        queue=args.queue,
        interface=args.interface,
        cores=2,
        processes=1,
        memory="4GB",
        walltime="00:30:00",
        # Workers leave before their walltime, at different moments, and `adapt` replaces them.
        worker_extra_args=["--lifetime", "25m", "--lifetime-stagger", "2m"],
        local_directory="${TMPDIR:-/tmp}",
        log_directory="slurm-logs",
        scheduler_options={"dashboard_address": "127.0.0.1:0"},
    )
    search = HalvingRandomSearchCV(
        SGDClassifier(loss="log_loss", random_state=0),
        {"alpha": loguniform(1e-7, 1e-1)},
        n_candidates=27,
        resource="partial_fit",
        cv=0.1,
        random_state=0,
        checkpoint=args.checkpoint,
        verbose=1,
    )
    with cluster, Client(cluster):
        cluster.adapt(minimum_jobs=0, maximum_jobs=args.jobs)
        search.fit(*make_data(args.rows))
    print(f"Best accuracy {search.best_score_:.3f} with {search.best_params_}")


if __name__ == "__main__":
    main()
