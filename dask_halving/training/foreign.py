"""Estimators that are made for Dask themselves: dask-ml's, and XGBoost's and LightGBM's.

They are known by the names of their modules, so that none of these packages is imported for them.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import dask
import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import euclidean_distances, pairwise_distances_argmin_min
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if

from dask_halving.training.pipelines import is_pipeline, is_skipped, last_step


def _defined_in(estimator: Any, *modules: str) -> bool:
    return any(kind.__module__.startswith(modules) for kind in type(estimator).__mro__)


def is_wrapper(estimator: Any) -> bool:
    """dask-ml's `ParallelPostFit` or `Incremental`. A search does their jobs itself."""
    return _defined_in(estimator, "dask_ml.wrappers")


def is_incremental(estimator: Any) -> bool:
    return is_wrapper(estimator) and hasattr(estimator, "shuffle_blocks")


def unwrap(estimator: Any) -> Any:
    if not is_wrapper(estimator):
        return estimator
    return estimator.estimator_ if "estimator_" in vars(estimator) else estimator.estimator


def inner_name(estimator: Any, parameter: str) -> str:
    return parameter.removeprefix("estimator__") if is_wrapper(estimator) else parameter


def rewrap(unfitted: Any, model: Any) -> Any:
    """`model` in the user's wrapper, if there is one, as that wrapper's `fit` would leave it."""
    if not is_wrapper(unfitted):
        return model
    learned = {name: value for name, value in vars(model).items() if name.endswith("_")}
    vars(unfitted).update({name: value for name, value in learned.items() if name != "estimator_"})
    setattr(unfitted, "estimator_" if is_incremental(unfitted) else "estimator", model)
    return unfitted


def is_native(estimator: Any) -> bool:
    """Whether it fits on Dask collections, driving the cluster itself."""
    if is_pipeline(estimator):
        return all(is_skipped(step) or is_native(step) for _, step in estimator.steps)
    native = _defined_in(estimator, "dask_ml.", "xgboost.dask", "lightgbm.dask")
    return native and not is_wrapper(estimator)


def takes_frames(estimator: Any) -> bool:
    """The boosters do. Most of dask-ml's estimators take only arrays."""
    return _defined_in(estimator, "xgboost.dask", "lightgbm.dask")


def learns_by_worker(estimator: Any) -> bool:
    """LightGBM numbers the classes, and bins a feature, from the rows of one worker alone."""
    return _defined_in(estimator, "lightgbm.dask")


@contextmanager
def on_loopback(estimator: Any) -> Iterator[None]:
    """The embedded cluster's address would put XGBoost's tracker on the network."""
    last = last_step(estimator)
    if not _defined_in(last, "xgboost.dask") or last.coll_cfg is not None:
        yield
        return
    from xgboost.collective import Config

    last.coll_cfg = Config(tracker_host_ip="127.0.0.1")
    try:
        yield
    finally:
        last.coll_cfg = None


def is_classifier(estimator: Any) -> bool:
    """dask-ml's classes have no tags that say so."""
    last = unwrap(last_step(unwrap(estimator)))
    if _defined_in(last, "dask_ml."):
        return hasattr(last, "predict_proba")
    return hasattr(last, "__sklearn_tags__") and get_tags(last).estimator_type == "classifier"


def _model_has(name: str) -> Any:
    return available_if(lambda view: hasattr(view.model, name))


class Local(BaseEstimator):
    """A fitted dask-ml estimator, applied to rows in memory without the cluster."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def fit(self, X: Any, y: Any = None) -> NoReturn:
        """A pipeline takes only steps that have this method."""
        raise NotImplementedError("Fit the estimator that this one holds.")

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def _call(self, method: str, X: Any) -> np.ndarray:
        result = getattr(self.model, method)(X if sp.issparse(X) else np.asarray(X))
        return np.asarray(dask.compute(result, scheduler="sync")[0])

    def predict(self, X: Any) -> np.ndarray:
        return self._call("predict", X)

    @_model_has("predict_proba")
    def predict_proba(self, X: Any) -> np.ndarray:
        return self._call("predict_proba", X)

    @_model_has("decision_function")
    def decision_function(self, X: Any) -> np.ndarray:
        return self._call("decision_function", X)


class LocalRegressor(RegressorMixin, Local):
    pass


class LocalClassifier(ClassifierMixin, Local):
    @property
    def classes_(self) -> np.ndarray:
        return np.asarray(getattr(self.model, "classes_", [0, 1]))

    def predict(self, X: Any) -> np.ndarray:
        said = self._call("predict", X)
        return self.classes_[said.astype(int)] if said.dtype == bool else said


class LocalClusterer(Local):
    def _nearest(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        return pairwise_distances_argmin_min(np.asarray(X), self.model.cluster_centers_)

    def predict(self, X: Any) -> np.ndarray:
        return self._nearest(X)[0]

    def transform(self, X: Any) -> np.ndarray:
        return euclidean_distances(np.asarray(X), self.model.cluster_centers_)

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the inertia, as for scikit-learn's k-means."""
        return -float(np.sum(self._nearest(X)[1] ** 2))


def in_process(model: Any, fitted: bool = True) -> Any:
    """A model that gives the same predictions for rows in memory, and needs no cluster."""
    model = unwrap(model)
    if is_pipeline(model) and is_native(last_step(model)):
        name, last = model.steps[-1]
        model = copy.copy(model)
        model.steps = [*model.steps[:-1], (name, in_process(last, fitted))]
        return model
    if not (is_native(model) and hasattr(model, "predict")):
        return model
    if not fitted and not _defined_in(model, "dask_ml."):
        return model
    if hasattr(model, "to_local"):
        return model.to_local()
    if _defined_in(model, "xgboost.dask"):
        import xgboost

        local = xgboost.XGBClassifier() if is_classifier(model) else xgboost.XGBRegressor()
        local.set_params(missing=model.missing, enable_categorical=model.enable_categorical)
        local.load_model(model.get_booster().save_raw())
        return local
    if _defined_in(model, "dask_ml.cluster.k_means"):
        return LocalClusterer(model)
    return LocalClassifier(model) if is_classifier(model) else LocalRegressor(model)
