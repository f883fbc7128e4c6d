"""The streaming workloads, in terms that dask-ml's environment can import too."""

from scipy.stats import loguniform
from sklearn.linear_model import SGDClassifier

ROWS, FIRST_RUNG, CANDIDATES, HOLDOUT = 8_100_000, 100_000, 81, 0.01


class Opaque(SGDClassifier):
    """A subclass, which no fast path takes."""


def workload(name):
    space = {"alpha": loguniform(1e-7, 1e-1)}
    if name == "stream":
        return Opaque(random_state=0), space
    space |= {"loss": ["hinge", "log_loss", "modified_huber"], "penalty": ["l2", "elasticnet"]}
    return SGDClassifier(random_state=0), space
