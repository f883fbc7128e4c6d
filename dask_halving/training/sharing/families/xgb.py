"""XGBoost."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from time import perf_counter
from typing import Any

import xgboost
from xgboost.callback import EarlyStopping

from ....data.rows import Rows
from ..memo import Bins
from .base import Family, Load, Series, overridden, staging_pays

# Private: the method by which `fit` makes its matrices, and where it keeps the booster.
_MAKE_MATRIX = "_create_dmatrix"
_BOOSTER = "_Booster"

_BINNING = ("max_bin", "missing", "enable_categorical", "feature_types", "feature_weights")
_SAMPLING = ("subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode")
# Extra keywords that are known to leave the rounds independent of how many there are.
_HARMLESS = frozenset({"alpha", "eta", "lambda", "min_split_loss", "nthread", "seed"})
# Names for the number of rounds elsewhere, which the estimator accepts and ignores.
_NOT_SIZES = ("max_iter", "n_rounds", "nrounds", "num_boost_round", "num_iterations", "num_round")


def _extras(estimator: Any) -> dict[str, Any]:
    return getattr(estimator, "kwargs", None) or {}


def training_on(estimator: Any, matrix: Callable[..., Any]) -> AbstractContextManager[None]:
    """A context in which `fit` trains on `matrix(make)`, where `make()` is its usual matrix."""
    usual = getattr(estimator, _MAKE_MATRIX)

    def make_matrix(ref: Any, **arguments: Any) -> Any:
        # Only evaluation sets refer to another matrix.
        if ref is not None:
            return usual(ref=ref, **arguments)
        return matrix(lambda: usual(ref=None, **arguments))

    return overridden(estimator, **{_MAKE_MATRIX: make_matrix})


class XGBoost(Family):
    classes = (xgboost.XGBClassifier, xgboost.XGBRegressor)
    harmless_params = frozenset(
        {
            "sample_weight",
            "base_margin",
            "verbose",
            "sample_weight_eval_set",
            "base_margin_eval_set",
        }
    )
    eval_params = frozenset({"eval_set"})
    only_reads = True
    streams = True

    def settings(self, estimator: Any) -> dict[str, Any]:
        return super().settings(estimator) | {"kwargs": _extras(estimator)}

    def size_of(self, estimator: Any) -> int:
        if estimator.n_estimators is None:
            return int(estimator.get_num_boosting_rounds())
        return super().size_of(estimator)

    def nests(self, estimator: Any) -> bool:
        # Dropout rescales earlier trees, and a callback may do anything.
        dropout = {"rate_drop", "one_drop", "process_type", "updater"} & _extras(estimator).keys()
        return estimator.booster in (None, "gbtree") and not dropout and not estimator.callbacks

    def continues(self, estimator: Any, params: Mapping[str, Any]) -> bool:
        # A saved booster does not resume its random numbers or its evaluation history.
        return (
            all(getattr(estimator, name) in (None, 1) for name in _SAMPLING)
            and _extras(estimator).keys() <= _HARMLESS
            and estimator.tree_method in (None, "auto", "hist")
            and not callable(estimator.objective)
            and not self.has_evals(params)
        )

    def bin_settings(self, estimator: Any) -> dict[str, Any] | None:
        binned = (
            estimator.tree_method in (None, "auto", "hist")
            and estimator.booster != "gblinear"
            and estimator.device in (None, "cpu")
            and "updater" not in _extras(estimator)
            and hasattr(estimator, _MAKE_MATRIX)
        )
        return {name: getattr(estimator, name, None) for name in _BINNING} if binned else None

    def fit(self, estimator: Any, rows: Rows, bins: Bins | None = None, start: Any = None) -> None:
        if start is not None:
            more = self.size_of(estimator) - self.size_of(start)
            params = {**rows.params, "xgb_model": start.get_booster()}
            with overridden(estimator, n_estimators=more):
                self.fit(estimator, Rows(rows.X, rows.y, params), bins)
        elif bins is None:
            super().fit(estimator, rows)
        else:
            with training_on(estimator, lambda make: _binned(bins, make, estimator.max_bin)):
                super().fit(estimator, rows)

    def shrink(self, full: Any, estimator: Any) -> bool:
        if not hasattr(full, _BOOSTER):
            return False
        booster, size = full.get_booster(), self.size_of(estimator)
        if booster.num_boosted_rounds() <= size:
            self.adopt(estimator, full, **{_BOOSTER: booster.copy()})
            return True
        if full.early_stopping_rounds:
            # It may have had another best round.
            return False
        self.adopt(estimator, full, **{_BOOSTER: booster[:size]})
        if hasattr(full, "evals_result_"):
            estimator.evals_result_ = {
                name: {metric: values[:size] for metric, values in history.items()}
                for name, history in full.evals_result_.items()
            }
        return True

    def series(self, full: Any, sizes: Sequence[int], load: Load) -> Series | None:
        return _Margins(load) if staging_pays(sizes) and not full.early_stopping_rounds else None

    def needs_stopping_set(self, estimator: Any, params: Mapping[str, Any]) -> bool:
        stops = estimator.early_stopping_rounds or any(
            isinstance(callback, EarlyStopping) for callback in estimator.callbacks or ()
        )
        return bool(stops) and not self.has_evals(params)

    def with_stopping_set(self, estimator: Any, train: Rows, held: Rows) -> dict[str, Any]:
        params = {"verbose": False, **train.params, "eval_set": [(held.X, held.y)]}
        for name in ("sample_weight", "base_margin"):
            if held.params.get(name) is not None:
                params[f"{name}_eval_set"] = [held.params[name]]
        return params

    def why_idle(self, estimator: Any, name: str) -> str | None:
        if name in _NOT_SIZES:
            return f"XGBoost's estimators ignore {name}. Use n_estimators."
        return None


def _binned(bins: Bins, make: Callable[[], Any], max_bin: int | None) -> Any:
    if bins.content is None:
        start = perf_counter()
        matrix = bins.content = make()
        bins.seconds = perf_counter() - start
        values, rows = matrix.num_nonmissing(), matrix.num_row()
        # Kept by row and by column. With gaps, the former takes 4 bytes a value.
        width = 1 if (max_bin or 256) <= 256 else 2
        by_row = width if values == rows * matrix.num_col() else 4
        bins.n_bytes = values * (by_row + width) + 16 * rows
    return bins.content


class _Margins:
    """Starts each size from the margins of the one before."""

    def __init__(self, load: Load) -> None:
        self.load = load
        self.reached: dict[str, tuple[Any, int, Any]] = {}

    def respond(self, model: Any, method: str, side: str) -> Any:
        if method not in ("predict", "predict_proba"):
            return None
        X, done, margin = self.reached.get(side) or (self.load(side), 0, None)
        last = model.get_booster().num_boosted_rounds() - 1
        # The last round is left to the model's own method, which also applies the link.
        if last > done:
            rounds = done, last
            margin = model.predict(
                X, output_margin=True, base_margin=margin, iteration_range=rounds
            )
        self.reached[side] = X, last, margin
        return getattr(model, method)(X, base_margin=margin, iteration_range=(last, last + 1))


FAMILY = XGBoost()
