"""Metrics as formulas over counts, for those whose functions cannot take weighted rows."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.stats import entropy
from sklearn import metrics


class Table:
    """The number of rows for each pair of a true and a predicted label."""

    def __init__(self, true: np.ndarray, said: np.ndarray, counts: np.ndarray) -> None:
        self.true, self.said, self.counts = true, said, counts
        codes = pd.factorize(true)[0], pd.factorize(said)[0]
        self.cells = sp.csr_matrix((counts.astype(np.int64), codes))
        self.classes, self.clusters = (np.bincount(code, counts) for code in codes)

    def information(self) -> float:
        return metrics.mutual_info_score(None, None, contingency=self.cells)

    def information_over(self, *margins: np.ndarray) -> float:
        most = float(np.mean([entropy(margin) for margin in margins]))
        return self.information() / most if most else 1.0

    def pairs(self) -> tuple[int, int, int, int]:
        """Pairs of rows: in one cell, in one class, in one cluster, and in all."""
        groups = self.cells.data, self.classes, self.clusters, [self.counts.sum()]
        # Python's integers, since products of these overflow 64 bits.
        both, true, said, every = (sum(int(n) * (int(n) - 1) for n in group) for group in groups)
        return both, true, said, every

    def likelihood_ratios(self) -> tuple[float, float]:
        return metrics.class_likelihood_ratios(
            self.true, self.said, sample_weight=self.counts, replace_undefined_by=1.0
        )


def _rand(table: Table) -> float:
    both, true, said, every = table.pairs()
    return 1 - (true + said - 2 * both) / every if every else 1.0


def _adjusted_rand(table: Table) -> float:
    both, true, said, every = table.pairs()
    if both == true == said:
        return 1.0
    return 2 * (both * every - true * said) / ((true + said) * every - 2 * true * said)


def _fowlkes_mallows(table: Table) -> float:
    both, true, said, _ = table.pairs()
    return (both**2 / (true * said)) ** 0.5 if both else 0.0


BY_SCORER_NAME: dict[str, Callable[[Table], float]] = {
    "adjusted_rand_score": _adjusted_rand,
    "completeness_score": lambda table: table.information_over(table.clusters),
    "fowlkes_mallows_score": _fowlkes_mallows,
    "homogeneity_score": lambda table: table.information_over(table.classes),
    "mutual_info_score": Table.information,
    "neg_negative_likelihood_ratio": lambda table: -table.likelihood_ratios()[1],
    "normalized_mutual_info_score": lambda t: t.information_over(t.classes, t.clusters),
    "positive_likelihood_ratio": lambda table: table.likelihood_ratios()[0],
    "rand_score": _rand,
    "v_measure_score": lambda table: table.information_over(table.classes, table.clusters),
}
