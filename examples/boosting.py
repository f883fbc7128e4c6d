"""Tune gradient boosting on the flights. Needs the extra: `pip install ".[examples,xgboost]"`."""

import pandas as pd
from datasets import flights
from scipy.stats import loguniform, randint, uniform
from sklearn.model_selection import train_test_split
from xgboost import XGBClassifier

from dask_halving import GridSearchCV, HalvingRandomSearchCV

table = flights().sample(100_000, random_state=0)
X = table[["month", "day", "sched_dep_time", "distance", "carrier", "origin"]]
X = X.astype({"carrier": "category", "origin": "category"})
X, X_test, y, y_test = train_test_split(X, table["late"], random_state=0)
booster = XGBClassifier(enable_categorical=True, random_state=0)
common = {"cv": 0.2, "scoring": "roc_auc", "return_train_score": False, "random_state": 0}

# 1. Shrinkage against rounds. Each learning rate is one fit, scored at all three sizes.
grid = {"learning_rate": [0.03, 0.1, 0.3, 1.0], "n_estimators": [20, 60, 180]}
rates = GridSearchCV(booster, grid, refit=False, **common).fit(X, y)
scores = pd.DataFrame(rates.cv_results_["params"]).assign(auc=rates.cv_results_["mean_test_score"])
print(scores.pivot(index="learning_rate", columns="n_estimators", values="auc").round(3), "\n")

# 2. The shape of the trees, at one learning rate, with rounds as the resource.
space = {
    "max_depth": randint(4, 11),  # tree size
    "min_child_weight": loguniform(1, 100),  # leaf size
    "reg_lambda": loguniform(0.1, 100),  # L2 penalty
    "subsample": uniform(0.6, 0.4),
}
shapes = HalvingRandomSearchCV(booster, space, n_candidates=27, refit=False, **common)
shapes.set_params(estimator__learning_rate=0.2, resource="n_estimators", max_resources=108)
shapes.fit(X, y)
shape = {name: shapes.best_params_[name] for name in space}
print({name: round(float(value), 2) for name, value in shape.items()}, "\n")

# 3. Early stopping finds the rounds for each rate, on a stopping set cut from the training rows.
booster.set_params(**shape, n_estimators=1000, early_stopping_rounds=10)
final = GridSearchCV(booster, {"learning_rate": [0.1, 0.2]}, **common).fit(X, y)
winner = final.best_estimator_
print(f"{final.best_params_} stopped at round {winner.best_iteration + 1}")
print(f"AUC on the test rows: {final.score(X_test, y_test):.3f}\n")
print(pd.Series(winner.feature_importances_, X.columns).sort_values(ascending=False).round(3))
