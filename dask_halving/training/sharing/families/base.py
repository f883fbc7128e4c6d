"""The interface of a family. Its defaults share nothing."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from numbers import Integral
from typing import Any, Protocol

from ....data.rows import Rows
from ..memo import Bins

Load = Callable[[str], Any]


class Series(Protocol):
    """Responses for the prefixes of one ensemble, asked for from the smallest up."""

    def respond(self, model: Any, method: str, side: str) -> Any:
        """None if the model has to be asked itself."""


class Family:
    classes: tuple[type, ...] = ()
    # The parameter that counts the members.
    size = "n_estimators"
    # Fit parameters that are known not to get in the way of sharing.
    harmless_params = frozenset({"sample_weight"})
    # Fit parameters that hold features, which must pass through the leading steps.
    eval_params: frozenset[str] = frozenset()
    # Fitting and predicting never write into their arguments, so these need no copies.
    only_reads = False
    # Its bins can be kept in external memory.
    streams = False

    def settings(self, estimator: Any) -> dict[str, Any]:
        return dict(sorted(vars(estimator).items()))

    def size_of(self, estimator: Any) -> int:
        """0 for an invalid size, about which `fit` will complain."""
        size = getattr(estimator, self.size)
        return max(int(size), 0) if isinstance(size, Integral) else 0

    def shares_with(self, params: Mapping[str, Any]) -> bool:
        given = {name for name, value in params.items() if value is not None}
        return given <= self.harmless_params | self.eval_params

    def nests(self, estimator: Any) -> bool:
        """Whether the first members of a larger ensemble are this ensemble."""
        return False

    def continues(self, estimator: Any, params: Mapping[str, Any]) -> bool:
        """Whether adding members to a smaller ensemble equals a fresh fit."""
        return False

    def bin_settings(self, estimator: Any) -> dict[str, Any] | None:
        """The settings on which its bins depend. None if they cannot be shared."""
        return None

    def fit(self, estimator: Any, rows: Rows, bins: Bins | None = None, start: Any = None) -> None:
        """Fit in place, maybe on shared bins, maybe from a private, smaller ensemble."""
        with self.threads(estimator):
            estimator.fit(rows.X, rows.y, **rows.params)

    def shrink(self, full: Any, estimator: Any) -> bool:
        """Make `estimator` a fitted prefix of `full`, or leave it alone and return False."""
        return False

    def series(self, full: Any, sizes: Sequence[int], load: Load) -> Series | None:
        return None

    def threads(self, estimator: Any) -> AbstractContextManager[None]:
        """A context in which the estimator keeps to the current OpenMP limit."""
        return nullcontext()

    def map_eval(self, name: str, value: Any, transform: Callable[[int, Any], Any]) -> Any:
        """One of the `eval_params` with `transform(position, X)` in place of each X."""
        if name == "eval_set":
            pairs = [value] if _is_pair(value) else value
            return [(transform(i, X), y) for i, (X, y) in enumerate(pairs)]
        if isinstance(value, tuple):
            return tuple(transform(i, X) for i, X in enumerate(value))
        return transform(0, value)

    def needs_stopping_set(self, estimator: Any, params: Mapping[str, Any]) -> bool:
        return False

    def with_stopping_set(self, estimator: Any, train: Rows, held: Rows) -> dict[str, Any]:
        """The fit parameters of `train`, and those that make it stop by `held`."""
        raise NotImplementedError

    def why_idle(self, estimator: Any, name: str) -> str | None:
        """Why this parameter has no effect and what to do, or None if it may have one."""
        return None

    def has_evals(self, params: Mapping[str, Any]) -> bool:
        given = (params.get(name) for name in self.eval_params)
        return any(
            value is not None and not (isinstance(value, list) and not value) for value in given
        )

    def adopt(self, estimator: Any, source: Any, **changes: Any) -> None:
        """Give `estimator` the fitted state of one that differs only in size."""
        # A method bound to the source would answer for the source.
        state = {
            k: v for k, v in vars(source).items() if getattr(v, "__self__", None) is not source
        }
        del state[self.size]
        vars(estimator).update(state | changes)


class WarmStarting(Family):
    """Ensembles of scikit-learn, which continue by `warm_start`."""

    def nests(self, estimator: Any) -> bool:
        return True

    def fit(self, estimator: Any, rows: Rows, bins: Bins | None = None, start: Any = None) -> None:
        if start is None:
            super().fit(estimator, rows)
            return
        self.adopt(estimator, start)
        with overridden(estimator, warm_start=True):
            super().fit(estimator, rows)


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and not isinstance(value[0], tuple)


@contextmanager
def overridden(estimator: Any, **attributes: Any) -> Iterator[None]:
    state = vars(estimator)
    before = {name: state[name] for name in attributes.keys() & state.keys()}
    state.update(attributes)
    try:
        yield
    finally:
        for name in attributes.keys() - before.keys():
            del state[name]
        state.update(before)


def staging_pays(sizes: Sequence[int]) -> bool:
    """A pass that stops at every stage costs up to three that do not."""
    return sum(sizes) > 3 * max(sizes)
