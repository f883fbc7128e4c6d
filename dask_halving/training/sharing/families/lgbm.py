"""LightGBM."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from time import perf_counter
from typing import Any

import lightgbm
import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import has_fit_parameter

from ....data.rows import Rows
from ..memo import Bins
from .base import Family, overridden

# Private: the results of training, and the parameters given to `set_params`.
_RESULTS = ("_Booster", "_evals_result", "_best_iteration", "_best_score")
_EXTRAS = "_other_params"

# Any of these overrides n_estimators.
_SIZES = (
    *("num_iterations", "num_iteration", "n_iter", "num_tree", "num_trees"),
    *("num_round", "num_rounds", "nrounds", "num_boost_round", "max_iter"),
)
_PATIENCE = ("early_stopping_round", "early_stopping_rounds", "early_stopping", "n_iter_no_change")
# Parameters on which bins do not depend. Those of the first kind draw no random numbers.
_SHAPE = frozenset(
    {"learning_rate", "max_depth", "max_delta_step", "num_leaves", "path_smooth"}
    | {"min_child_weight", "min_sum_hessian_in_leaf", "min_split_gain", "min_gain_to_split"}
    | {"reg_alpha", "reg_lambda", "lambda_l1", "lambda_l2", "scale_pos_weight"}
)
_SAMPLING = frozenset(
    {"subsample", "subsample_freq", "bagging_fraction", "bagging_freq", "extra_trees"}
    | {"colsample_bytree", "colsample_bynode", "feature_fraction", "feature_fraction_bynode"}
)
# Bins depend on these only through the filter for features that cannot be split.
_LEAF_SIZE = frozenset({"min_child_samples", "min_data_in_leaf"})
_CONTINUABLE = (_SHAPE | _LEAF_SIZE).union(
    lightgbm.LGBMModel().get_params(),
    ("deterministic", "feature_pre_filter", "force_col_wise", "force_row_wise", "max_bin"),
    ("is_unbalance", "metric", "min_data_in_bin", "num_threads", "seed", "verbose", "verbosity"),
)


@dataclass(frozen=True)
class _Binned:
    """What the first fit on some bins made, from which the others train."""

    train: Any
    evals: list[Any]
    eval_names: list[str]
    params: dict[str, Any]
    # The estimator's classes, feature names and so on.
    attributes: dict[str, Any]


class LightGBM(Family):
    classes = (lightgbm.LGBMClassifier, lightgbm.LGBMRegressor)
    harmless_params = frozenset(
        {"sample_weight", "init_score", "feature_name", "categorical_feature", "eval_metric"}
        | {"eval_y", "eval_names", "eval_sample_weight", "eval_class_weight", "eval_init_score"}
    )
    eval_params = frozenset({"eval_set", "eval_X"})
    only_reads = True

    def settings(self, estimator: Any) -> dict[str, Any]:
        return {k: v for k, v in super().settings(estimator).items() if not k.startswith("_")}

    def shares_with(self, params: Mapping[str, Any]) -> bool:
        return super().shares_with(params) and isinstance(params.get("eval_metric") or "", str)

    def nests(self, estimator: Any) -> bool:
        # Dropout rescales earlier trees.
        kinds = (
            getattr(estimator, name, "gbdt") for name in ("boosting_type", "boosting", "boost")
        )
        return all(kind in ("gbdt", "goss") for kind in kinds) and not _size_aliases(estimator)

    def continues(self, estimator: Any, params: Mapping[str, Any]) -> bool:
        # A saved booster does not resume its random numbers or its evaluation history.
        return (
            self.settings(estimator).keys() <= _CONTINUABLE
            and estimator.boosting_type == "gbdt"
            and estimator.colsample_bytree == 1
            and (estimator.subsample == 1 or estimator.subsample_freq == 0)
            and not callable(estimator.objective)
            and params.get("init_score") is None
            and not self.has_evals(params)
        )

    def _free_settings(self, estimator: Any) -> frozenset[str]:
        filters = getattr(estimator, "feature_pre_filter", True) is not False
        return _SHAPE | _SAMPLING | (frozenset() if filters else _LEAF_SIZE)

    def bin_settings(self, estimator: Any) -> dict[str, Any] | None:
        if _size_aliases(estimator) or callable(estimator.objective) or not _is_known(estimator):
            return None
        free = self._free_settings(estimator) | {self.size}
        return {k: v for k, v in self.settings(estimator).items() if k not in free}

    def fit(self, estimator: Any, rows: Rows, bins: Bins | None = None, start: Any = None) -> None:
        if bins is not None and bins.content is not None:
            self._fit_binned(estimator, rows, bins.content, start)
        elif bins is not None:
            self._fit_and_keep_bins(estimator, rows, bins)
        else:
            super().fit(estimator, rows)

    def _fit_and_keep_bins(self, estimator: Any, rows: Rows, bins: Bins) -> None:
        began = perf_counter()
        seen: list[Any] = []

        def watch(env: Any) -> None:
            if not seen:
                bins.seconds = perf_counter() - began
                model = env.model
                seen.extend([model.train_set, [*model.valid_sets], [*model.name_valid_sets]])
                seen.append(dict(env.params))

        vars(watch)["before_iteration"] = True
        own = self.settings(estimator).keys() | {_EXTRAS, *_RESULTS}
        super().fit(estimator, Rows(rows.X, rows.y, {**rows.params, "callbacks": [watch]}))
        train, evals, names, params = seen
        if len(estimator.evals_result_) != len(evals):
            # It also evaluates on the training rows themselves.
            return
        attributes = {k: v for k, v in vars(estimator).items() if k not in own}
        bins.content = _Binned(train, evals, names, params, attributes)
        width = 1 if getattr(estimator, "max_bin", 255) <= 256 else 2
        for data in (train, *evals):
            values = data.num_data() * data.num_feature()
            if hasattr(rows.X, "nnz"):
                values = min(values, 2 * rows.X.nnz)
            bins.n_bytes += width * values + 16 * data.num_data()

    def _fit_binned(self, estimator: Any, rows: Rows, binned: _Binned, start: Any) -> None:
        free = self._free_settings(estimator)
        params = {k: v for k, v in binned.params.items() if k not in free | {"num_iterations"}}
        params |= {k: v for k, v in self.settings(estimator).items() if k in free}
        train, rounds, earlier = binned.train, estimator.n_estimators, None
        if start is not None and start.n_estimators_ == start.n_estimators:
            # Continuing writes the scores so far into the dataset, so it needs its own.
            train = train.subset(range(train.num_data())).construct()
            train.data = rows.X
            rounds, earlier = rounds - start.n_estimators, start.booster_
        history: dict[str, Any] = {}
        booster = lightgbm.train(
            params,
            train,
            rounds,
            valid_sets=binned.evals,
            valid_names=binned.eval_names,
            init_model=earlier,
            callbacks=[lightgbm.record_evaluation(history)],
        )
        vars(estimator).update(binned.attributes | _results(booster, history))

    def shrink(self, full: Any, estimator: Any) -> bool:
        size, history = estimator.n_estimators, full.evals_result_
        rounds = max((len(v) for metrics in history.values() for v in metrics.values()), default=0)
        # If it was still running at this size, it may have had another best round.
        if not _is_known(full) or (_patience(full) and rounds >= size):
            return False
        whole = full.booster_
        booster = lightgbm.Booster(model_str=whole.model_to_string(num_iteration=size))
        booster.params = whole.params | {"num_iterations": size}
        booster.best_iteration, booster.best_score = whole.best_iteration, whole.best_score
        if rounds > size:
            history = {n: {m: v[:size] for m, v in ms.items()} for n, ms in history.items()}
            booster.best_score = {n: {m: v[-1] for m, v in ms.items()} for n, ms in history.items()}
        self.adopt(
            estimator, full, **_results(booster, history), **{_EXTRAS: vars(estimator)[_EXTRAS]}
        )
        return True

    @contextmanager
    def threads(self, estimator: Any) -> Iterator[None]:
        # None means all cores, and 0 as many as OpenMP allows.
        changes: dict[str, Any] = {}
        if estimator.n_jobs is None:
            changes["n_jobs"] = 0
            if "n_jobs" in getattr(estimator, _EXTRAS, ()):
                changes[_EXTRAS] = getattr(estimator, _EXTRAS) | {"n_jobs": 0}
        with overridden(estimator, **changes):
            yield

    def needs_stopping_set(self, estimator: Any, params: Mapping[str, Any]) -> bool:
        stops = _patience(estimator) or any(
            getattr(callback, "stopping_rounds", 0) > 0
            for callback in params.get("callbacks") or ()
        )
        return stops and not self.has_evals(params)

    def with_stopping_set(self, estimator: Any, train: Rows, held: Rows) -> dict[str, Any]:
        params = dict(train.params)
        if has_fit_parameter(estimator, "eval_X"):
            y = held.y
            if is_classifier(estimator) and not _encodes_eval_y():
                y = np.searchsorted(np.unique(train.y), np.ravel(y))
            params |= {"eval_set": None, "eval_X": held.X, "eval_y": y}
        else:
            params["eval_set"] = [(held.X, held.y)]
        for name in ("sample_weight", "init_score"):
            if held.params.get(name) is not None:
                params[f"eval_{name}"] = [held.params[name]]
        return params

    def why_idle(self, estimator: Any, name: str) -> str | None:
        aliases = _size_aliases(estimator)
        if name == self.size and aliases:
            alias = aliases[0]
            return (
                f"{alias}={getattr(estimator, alias)!r} overrides it. Remove {alias} from the "
                "estimator, or make it the resource."
            )
        if name in _SIZES[1:] and _SIZES[0] in aliases:
            return f"num_iterations={estimator.num_iterations!r} overrides it. Remove that."
        return None


def _size_aliases(estimator: Any) -> list[str]:
    return [name for name in _SIZES if getattr(estimator, name, None) is not None]


def _patience(estimator: Any) -> bool:
    given = (getattr(estimator, name, None) for name in _PATIENCE)
    return any(isinstance(rounds, int) and rounds > 0 for rounds in given)


def _is_known(estimator: Any) -> bool:
    return vars(estimator).keys() >= {_EXTRAS, *_RESULTS}


def _results(booster: Any, history: dict[str, Any]) -> dict[str, Any]:
    values = booster, history, booster.best_iteration, booster.best_score
    return dict(zip(_RESULTS, values, strict=True))


@cache
def _encodes_eval_y() -> bool:
    """Whether a classifier takes labels in `eval_y`. Version 4.7 wants class numbers."""
    X, y = np.eye(2), np.array(["a", "b"])
    try:
        lightgbm.LGBMClassifier(n_estimators=1, n_jobs=1, verbose=-1).fit(
            X, y, eval_X=X + 1, eval_y=y
        )
    except (TypeError, ValueError):
        return False
    return True


FAMILY = LightGBM()
