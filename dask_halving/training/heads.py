"""A streamed pipeline's leading steps, its head, which is fitted once and then frozen."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder
from sklearn.utils import _safe_indexing

from dask_halving.data.rows import private_copy
from dask_halving.training.pipelines import is_pipeline, is_skipped, params_by_step

ENCODERS = (OneHotEncoder, OrdinalEncoder, TargetEncoder)


def leading_steps(estimator: Any) -> list[Any]:
    if not is_pipeline(estimator):
        return []
    *steps, last = (step for _, step in estimator.steps)
    return [step for step in steps if not is_skipped(step)] + leading_steps(last)


def split_params(estimator: Any, params: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """The fit parameters of each leading step, and then of the last step."""
    if not is_pipeline(estimator):
        return [params]
    by_step = params_by_step(estimator, params)
    *steps, (last_name, last) = estimator.steps
    leading = [by_step[name] for name, step in steps if not is_skipped(step)]
    return [*leading, *split_params(last, by_step[last_name])]


def fit_head(pipeline: Any, X: Any, y: Any, params: Mapping[str, Any]) -> None:
    *earlier, (final, final_params) = zip(
        leading_steps(pipeline), split_params(pipeline, params), strict=False
    )
    for step, own in earlier:
        transform = getattr(step, "fit_transform", None)
        X = transform(X, y, **own) if transform else step.fit(X, y, **own).transform(X)
    final.fit(X, y, **final_params)


def apply_head(head: Any, X: Any) -> Any:
    if head is not None:
        X = private_copy(X)
        for step in leading_steps(head):
            X = step.transform(X)
    return X


def with_head(head: Any, model: Any) -> Any:
    """An ordinary pipeline of the head's steps and this model."""
    if not is_pipeline(head):
        return model
    whole = copy.copy(head)
    name, last = head.steps[-1]
    whole.steps = [*head.steps[:-1], (name, with_head(last, model))]
    return whole


def learns_categories(step: Any) -> bool:
    parts = [step, *step.get_params().values()] if hasattr(step, "get_params") else []
    return any(isinstance(p, ENCODERS) and isinstance(p.categories, str) for p in parts)


def _encoder_inputs(steps: list[Any], X: Any) -> Iterator[tuple[Any, Any]]:
    """Each encoder within these fitted steps, with what reaches it."""
    for index, step in enumerate(steps):
        if isinstance(step, Pipeline):
            yield from _encoder_inputs([s for _, s in step.steps if not is_skipped(s)], X)
        elif isinstance(step, ColumnTransformer):
            for _, part, columns in step.transformers_:
                if learns_categories(part) and np.size(columns):
                    yield from _encoder_inputs([part], _safe_indexing(X, columns, axis=1))
        elif isinstance(step, FeatureUnion):
            for _, part in step.transformer_list:
                yield from _encoder_inputs([part], X)
        elif (
            isinstance(step, ENCODERS) and learns_categories(step) and hasattr(step, "categories_")
        ):
            yield step, X
        if not any(map(learns_categories, steps[index + 1 :])):
            return
        X = step.transform(private_copy(X))


def unseen_categories(head: Any, X: Any) -> Iterator[tuple[tuple[int, int, str], int]]:
    """Each value that an encoder of the fitted head has not seen, and the first row that has it."""
    for number, (encoder, inputs) in enumerate(_encoder_inputs(leading_steps(head), X)):
        frame = pd.DataFrame(inputs).reset_index(drop=True)
        for column, known in enumerate(encoder.categories_):
            values = frame.iloc[:, column].drop_duplicates().astype(object)
            seen = values.isin(known) | (values.isna() & pd.isna(known).any())
            for row, value in values[~seen].items():
                yield (number, column, repr(value)), row
