"""Will a flight arrive late? Tune a linear model on 327,346 real flights, streamed from Zarr."""

import tempfile

import dask.array as da
import numpy as np
import pandas as pd
import zarr
from datasets import flights
from scipy.stats import loguniform
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from dask_halving import HalvingRandomSearchCV

table = flights()
known_in_advance = table[["month", "hour", "carrier", "origin"]].astype("category")
features = pd.get_dummies(known_in_advance).assign(distance=table["distance"])

with tempfile.TemporaryDirectory() as folder:
    zarr.create_array(f"{folder}/X", data=features.to_numpy(np.float32), chunks=(20_000, 64))
    zarr.create_array(f"{folder}/y", data=table["late"].to_numpy(), chunks=(20_000,))
    X, y = da.from_zarr(f"{folder}/X"), da.from_zarr(f"{folder}/y")

    sgd = SGDClassifier("log_loss", learning_rate="invscaling", random_state=0)
    search = HalvingRandomSearchCV(
        Pipeline([("scale", StandardScaler()), ("sgd", sgd)]),
        {"sgd__alpha": loguniform(1e-6, 1), "sgd__eta0": loguniform(1e-3, 1)},
        n_candidates=81,
        resource="partial_fit",
        cv=0.1,
        scoring="roc_auc",
        random_state=0,
    )
    print(search.plan(X, y), end="\n\n")
    search.fit(X, y)

    print("Best parameters:", {name: f"{value:.2g}" for name, value in search.best_params_.items()})
    print(f"AUC on the holdout: {search.best_score_:.3f}")
    print("Chance of being late:", search.predict_proba(X)[:3, 1].compute().round(2))
