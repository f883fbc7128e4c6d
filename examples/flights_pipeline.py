"""Tune one-hot encoding, scaling and SGD on a folder of Parquet files, streaming the rows.

The flights are stored by month, hold strings, and go to airports that only a few of the
files mention. Nothing is shuffled or encoded beforehand.
"""

from tempfile import TemporaryDirectory

import dask.dataframe as dd
from datasets import flights
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from dask_halving import HalvingGridSearchCV

# What is known before departure. The departure's delay would give the answer away.
WORDS = ["carrier", "origin", "dest", "month", "hour"]
NUMBERS = ["distance", "sched_dep_time", "sched_arr_time"]

table = flights()[[*WORDS, *NUMBERS, "late"]]
held_out = table.sample(frac=0.2, random_state=0)
training = table.drop(held_out.index)

encode = ColumnTransformer(
    [
        ("words", OneHotEncoder(handle_unknown="ignore"), WORDS),
        ("numbers", StandardScaler(), NUMBERS),
    ]
)
# Averaging steadies the weights, which after a single epoch still follow the last rows.
sgd = SGDClassifier("log_loss", average=True, random_state=0)
pipeline = Pipeline([("encode", encode), ("sgd", sgd)])
search = HalvingGridSearchCV(
    pipeline,
    {
        "encode__words__min_frequency": [None, 0.01],
        "sgd__alpha": [1e-4, 1e-3, 1e-2, 1e-1],
    },
    resource="partial_fit",
    scoring="roc_auc",
    cv=0.1,
    factor=2,
    return_train_score=False,
    random_state=0,
)

with TemporaryDirectory() as folder:
    dd.from_pandas(training, npartitions=12).to_parquet(folder)
    stored = dd.read_parquet(folder)
    search.fit(stored[WORDS + NUMBERS], stored["late"])

in_memory = clone(search.best_estimator_).fit(training[WORDS + NUMBERS], training["late"])
streamed_auc, in_memory_auc = (
    roc_auc_score(held_out["late"], model.decision_function(held_out[WORDS + NUMBERS]))
    for model in (search, in_memory)
)
print(f"Best of {search.n_candidates_[0]} candidates: {search.best_params_}")
print(f"AUC on held-out flights: {streamed_auc:.4f} streamed, {in_memory_auc:.4f} in memory")
assert abs(streamed_auc - in_memory_auc) < 0.01
