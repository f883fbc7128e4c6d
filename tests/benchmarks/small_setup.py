"""108 decision trees on the digits. As a script, it prints the time of one side's first fit."""

import sys
import time

from sklearn.datasets import load_digits
from sklearn.tree import DecisionTreeClassifier


def workload():
    grid = {"max_depth": [2, 4, 6, 8, 12, None], "min_samples_leaf": [1, 2, 5]}
    grid |= {"criterion": ["gini", "entropy"], "max_features": ["sqrt", 0.5, None]}
    return DecisionTreeClassifier(random_state=0), grid


if __name__ == "__main__":
    if sys.argv[1] == "ours":
        from dask_halving import HalvingGridSearchCV
    else:
        from sklearn.experimental import enable_halving_search_cv  # noqa: F401
        from sklearn.model_selection import HalvingGridSearchCV
    data = load_digits(return_X_y=True)
    start = time.perf_counter()
    HalvingGridSearchCV(*workload(), n_jobs=2, random_state=0).fit(*data)
    print(time.perf_counter() - start)
