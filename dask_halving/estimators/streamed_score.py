"""A fitted search's `score` on data that is not in memory."""

from typing import Any

import cloudpickle
import numpy as np

from dask_halving.data.categories import Categories
from dask_halving.data.census import plain_census
from dask_halving.data.cuts import make_cuts
from dask_halving.data.samples import Whole
from dask_halving.data.sides import Side
from dask_halving.engine.cluster import connect
from dask_halving.estimators.plan import NotEnoughMemory
from dask_halving.estimators.preparation import open_inputs
from dask_halving.estimators.routing import Routes
from dask_halving.training.foreign import is_classifier
from dask_halving.training.problem import Arguments, Recipe
from dask_halving.training.score_pass import Entrant, ScorePass, gathered_bytes


def _has_one_column(y: Any) -> bool:
    if hasattr(y, "columns"):
        return len(y.columns) == 1
    shape = np.shape(y[:1]) if isinstance(y, list | tuple) else getattr(y, "shape", ())
    return y is not None and shape[1:] in ((), (1,))


def streamed_scores(
    model: Any,
    X: Any,
    y: Any,
    routes: Routes,
    metric: str,
    n_jobs: int | None,
    categories: Categories,
) -> dict[str, float]:
    """The scores that one of the scorers gives, from one pass over the blocks."""
    with connect(n_jobs) as runner:
        runner.wait_for_workers()
        dataset = runner.run(open_inputs(runner, X, y, routes))
        dataset.recode(categories)
        per_row = dataset.blocks[0].spans.keys() - {"X", "y"}
        metrics = [each for each in routes.metrics(per_row) if each.name == metric]
        classes = getattr(model, "classes_", None) if is_classifier(model) else None
        recipe = Recipe(None, Arguments(), metrics, classes if _has_one_column(y) else None)
        needed = sum(gathered_bytes(recipe, [model], dataset, dataset.n_rows))
        if needed > runner.capacity.most_memory:
            raise NotEnoughMemory(
                f"This scorer needs {needed:,} bytes to hold what it gathers, and the largest "
                f"worker has {runner.capacity.most_memory:,} available. Score fewer rows, or use a "
                'metric that adds up by block, such as scoring="accuracy".'
            )
        name, rows = (0, "test"), Whole(Side(plain_census(dataset)))
        cuts = make_cuts(dataset, None, {name: rows})
        scoring = ScorePass("score", recipe, dataset, runner.capacity, cuts, {name: rows.size})
        (sheets,) = runner.run(scoring.run([Entrant(0, cloudpickle.dumps(model))], [model]))
    return sheets["test"].scores
