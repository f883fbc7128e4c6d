"""scikit-learn's callbacks, fired on the client with the task tree of its own searches."""

from collections.abc import Sequence
from typing import Any

from dask_halving.engine.progress import Listener
from dask_halving.policy.records import Outcome, Trial
from dask_halving.training.problem import Params


class Callbacks(Listener):
    def __init__(self, search: Any, root: Any, n_rungs: int) -> None:
        self.search, self.root, self.n_rungs = search, root, n_rungs
        self.open: list[Any] = []
        self.positions: dict[int, int] = {}
        self.n_folds = 0

    def _begin(self, name: str, **options: Any) -> None:
        parent = self.open[-1] if self.open else self.root
        context = parent.subcontext(task_name=name, **options)
        self.open.append(context.call_on_fit_task_begin(estimator=self.search))

    def _end(self) -> None:
        self.open.pop().call_on_fit_task_end(estimator=self.search)

    def begin_rung(self, trials: Sequence[Trial], n_folds: int) -> None:
        if self.search._halves and not self.open:
            self._begin("search", max_subtasks=self.n_rungs)
        name = "halving-iteration" if self.search._halves else "search"
        self._begin(name, max_subtasks=len(trials) * n_folds, sequential_subtasks=False)
        self.positions = {trial.candidate: index for index, trial in enumerate(trials)}
        self.n_folds = n_folds

    def outcome(self, outcome: Outcome, params: Params) -> None:
        task_id = self.positions[outcome.candidate] * self.n_folds + outcome.fold
        self._begin("candidate-split-evaluation", task_id=task_id)
        self._end()

    def end_rung(self, best: float | None) -> None:
        self._end()

    def begin_refit(self) -> None:
        self.close()
        self._begin("refit-with-best-params")

    def close(self) -> None:
        while self.open:
            self._end()
