"""Showing how far a search has come: a bar for people, plain lines for logs."""

import sys
import time
from collections.abc import Sequence

from tqdm import tqdm

from dask_halving.policy.records import Outcome, Trial
from dask_halving.training.problem import Params

LINE_SECONDS = 10.0
LINE_SHARE = 0.02
"""Progress gets a line after a silence of both these seconds and this share of the time so far."""
BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left{postfix}"


class Listener:
    """Is told what happens, on the client. Every method is optional."""

    def begin_rung(self, trials: Sequence[Trial], n_folds: int) -> None:
        pass

    def outcome(self, outcome: Outcome, params: Params) -> None:
        pass

    def progress(self, share: float) -> None:
        """The share of the whole search that is done."""

    def end_rung(self, best: float | None) -> None:
        pass

    def begin_refit(self) -> None:
        pass

    def close(self) -> None:
        pass


class Bar(Listener):
    def __init__(self, n_rungs: int) -> None:
        self.n_rungs = n_rungs
        out = sys.stderr if sys.stderr.isatty() else sys.stdout
        self.bar = tqdm(
            total=1.0, bar_format=BAR_FORMAT, delay=1.0, miniters=0, smoothing=0.1, file=out
        )

    def begin_rung(self, trials: Sequence[Trial], n_folds: int) -> None:
        where = f"rung {trials[0].stage + 1}/{self.n_rungs}"
        self.bar.set_description_str(f"{where}, {len(trials)} candidates", refresh=False)

    def progress(self, share: float) -> None:
        self.bar.update(max(min(share, 1.0) - self.bar.n, 0) * (1 - 1e-12))

    def end_rung(self, best: float | None) -> None:
        if best is not None:
            self.bar.set_postfix_str(f"best score {best:.4g}", refresh=False)

    def begin_refit(self) -> None:
        self.bar.set_description_str("refit", refresh=False)

    def close(self) -> None:
        self.bar.close()


class Lines(Listener):
    def __init__(self, n_rungs: int, verbose: int) -> None:
        self.n_rungs, self.verbose = n_rungs, verbose
        self.start = self.last = time.monotonic()
        self.where = ""

    def _say(self, text: str) -> None:
        self.last = time.monotonic()
        sys.stdout.write(f"[{tqdm.format_interval(self.last - self.start)}] {self.where}: {text}\n")
        sys.stdout.flush()

    def begin_rung(self, trials: Sequence[Trial], n_folds: int) -> None:
        first = trials[0]
        self.where = f"rung {first.stage + 1}/{self.n_rungs}"
        self._say(
            f"iter: {first.stage}, n_candidates: {len(trials)}, n_resources: {first.n_resources}, "
            f"totalling {len(trials) * n_folds} fits"
        )

    def outcome(self, outcome: Outcome, params: Params) -> None:
        if self.verbose > 1:
            scores = ", ".join(f"{name or 'score'}={v:.4g}" for name, v in outcome.test.items())
            seconds = outcome.fit_time + outcome.score_time
            self._say(f"fold {outcome.fold} of {params}: {scores or 'failed'} in {seconds:.2f} s")

    def progress(self, share: float) -> None:
        now = time.monotonic()
        if share and now - self.last > max(LINE_SECONDS, (now - self.start) * LINE_SHARE):
            left = tqdm.format_interval((now - self.start) * max(1 / share - 1, 0))
            self._say(f"{share:.0%} of the search is done, about {left} left")

    def end_rung(self, best: float | None) -> None:
        self._say("done" if best is None else f"best score {best:.6g}")

    def begin_refit(self) -> None:
        self.where = "refit"
        self._say("started")


def displays(n_rungs: int, verbose: int) -> list[Listener]:
    if verbose:
        return [Lines(n_rungs, verbose)]
    ipython = sys.modules.get("IPython")
    in_notebook = ipython is not None and hasattr(ipython.get_ipython(), "kernel")
    return [Bar(n_rungs)] if in_notebook or (sys.stderr and sys.stderr.isatty()) else []
