"""Tune on 2 GB of generated rows, with two workers that have 800 MB each."""

import dask.array as da
import numpy as np
from distributed import Client
from scipy.stats import loguniform
from sklearn.linear_model import SGDRegressor

from dask_halving import HalvingRandomSearchCV, NotEnoughMemory


def main():
    random = da.random.default_rng(0)
    X = random.random((5_000_000, 100), dtype=np.float32, chunks=(50_000, 100))
    y = X @ np.linspace(-1, 1, 100) + random.standard_normal(len(X), chunks=50_000)

    search = HalvingRandomSearchCV(
        SGDRegressor(random_state=0),
        {"alpha": loguniform(1e-8, 1), "eta0": loguniform(1e-4, 1e-1)},
        n_candidates=27,
        cv=0.01,
        return_train_score=False,
        random_state=0,
        verbose=1,
    )
    try:
        search.fit(X, y)
    except NotEnoughMemory as error:
        print(f"Whole fits are refused before any starts:\n{error}\n")

    search.set_params(resource="partial_fit").fit(X, y)
    print(f"\nR² {search.best_score_:.4f} with {search.best_params_}")
    print(f"The final model saw {search.n_refit_samples_:,} rows ({X.nbytes / 1e9:.0f} GB).")


# Worker processes import this file, so a script that starts them needs the guard.
if __name__ == "__main__":
    workers = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "800MB"}
    with Client(**workers, dashboard_address="127.0.0.1:0"):
        main()
