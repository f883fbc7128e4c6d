"""Draw a search. Pass a folder to save the pictures in; by default they are shown."""

import sys

from matplotlib import pyplot
from scipy.stats import loguniform
from sklearn.datasets import load_digits
from sklearn.svm import SVC

from dask_halving import HalvingRandomSearchCV, plot

space = {"C": loguniform(0.1, 100), "gamma": loguniform(1e-5, 1e-2), "kernel": ["rbf", "poly"]}
search = HalvingRandomSearchCV(SVC(), space, n_candidates=27, cv=3, random_state=0)
search.fit(*load_digits(return_X_y=True))

rungs = plot.rungs(search, ax=pyplot.subplots(figsize=(7, 3.4), layout="constrained")[1])
panels = plot.params(search)
if len(sys.argv) > 1:
    rungs.figure.savefig(f"{sys.argv[1]}/rungs.png")
    panels[0].figure.savefig(f"{sys.argv[1]}/params.png")
else:
    pyplot.show()
print(search.best_params_)
