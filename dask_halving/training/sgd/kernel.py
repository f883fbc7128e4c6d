"""The update rule, and the loop that applies it to many lanes while a row is in cache.

Weights are `scale * w` and their running mean is `(mean + mean_share * w) / mean_divisor`, so
that a step touches only the row's columns (Bottou, "Stochastic Gradient Descent Tricks", 2012).
The l1 penalty is the cumulative one of Tsuruoka, Tsujii and Ananiadou (2009), and the
passive-aggressive steps are those of Crammer et al. (2006).

Large early steps amplify a difference in the last bit until it changes scores. So the order of
the operations and each `narrow` are deliberate: they round where scikit-learn does.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from dask_halving.training.sgd import settings as s
from dask_halving.training.sgd.native import (
    axpy,
    column,
    entry_point,
    helper,
    is_single,
    narrow,
    pointer,
    prefetch,
)

STEEPEST = 1e12
SPARSE_INTERCEPT_RATE = 0.01
ROWS_AHEAD = 8
# Longer vectors are split among threads, whose number would then change the rounding.
BLAS_BLOCK = 8192


@helper
def slope(lane: Any, y: float, p: float) -> float:
    """The derivative of the loss at the prediction `p`. Classes are -1 and 1."""
    loss, margin, error = lane.loss, p * y, p - y
    if loss == s.HINGE:
        return -y if margin <= 1.0 else 0.0
    if loss == s.LOGISTIC:
        label = 1.0 if y > 0.0 else 0.0
        if p <= -37.0:
            return math.exp(p) - label
        odds = math.exp(-p)
        return ((1.0 - label) - label * odds) / (1.0 + odds)
    if loss == s.MODIFIED_HUBER:
        return -2.0 * y * min(max(1.0 - margin, 0.0), 2.0)
    if loss == s.SQUARED_HINGE:
        return -2.0 * y * max(1.0 - margin, 0.0)
    if loss == s.PERCEPTRON:
        return -y if margin <= 0.0 else 0.0
    if loss == s.SQUARED:
        return error
    if loss == s.HUBER:
        return min(max(error, -lane.epsilon), lane.epsilon)
    excess = abs(error) - lane.epsilon
    if excess <= 0.0:
        return 0.0
    return math.copysign(1.0 if loss == s.INSENSITIVE else 2.0 * excess, error)


@helper
def passive_step(lane: Any, y: float, p: float, squared_norm: float) -> float:
    if lane.loss == s.HINGE:
        loss, sign = max(1.0 - p * y, 0.0), y
    else:
        loss, sign = max(abs(y - p) - lane.epsilon, 0.0), -1.0 if y < p else 1.0
    if lane.schedule == s.PA1:
        return sign * min(lane.eta0, loss / squared_norm)
    return sign * (loss / (squared_norm + 0.5 / lane.eta0))


@helper
def dot_in_order(w: Any, x: Any, columns: Any, n: int) -> float:
    total = 0.0
    for j in range(n):
        total += w[column(columns, j)] * x[j]
    return total


@partial(helper, fastmath={"reassoc"})
def dot_in_any_order(w: Any, x: Any, n: int) -> float:
    """For float32, whose products add up in float64 with 29 bits to spare."""
    total = 0.0
    for j in range(n):
        total += w[j] * x[j]
    return total


@helper
def four_dots(w: Any, width: int, x: Any, columns: Any, n: int) -> Any:
    """For float64: each sum has to wait for its last term, but not for the other sums."""
    a = b = c = d = 0.0
    for j in range(n):
        k = column(columns, j)
        a += w[k] * x[j]
        b += w[k + width] * x[j]
        c += w[k + 2 * width] * x[j]
        d += w[k + 3 * width] * x[j]
    return a, b, c, d


@helper
def add_row(w: Any, x: Any, columns: Any, n: int, first: float, second: float) -> None:
    for j in range(n):
        w[column(columns, j)] += first * x[j] * second


@helper
def pull_to_zero(lane: Any, w: Any, paid: Any, columns: Any, n: int) -> None:
    """Charge each weight the l1 penalty that it has not yet paid, without crossing zero."""
    due, scale = lane.l1_due, lane.scale
    for j in range(n):
        k = column(columns, j)
        old = np.float64(w[k])
        sign = math.copysign(1.0, old)
        size = abs(old) - (due + sign * paid[k]) / scale
        # Written so that NaN stays NaN, for the check at the end of the batch.
        new = narrow(0.0 if (size <= 0.0) | (old == 0.0) else sign * size, w)
        w[k] = new
        paid[k] += scale * (new - old)


@partial(helper, forceinline=False)
def fold_scales(lane: Any, w: Any, mean: Any, n_features: int, blas: int) -> None:
    """Make `w` and `mean` the weights and their mean themselves."""
    if lane.average_from < math.inf:
        # These terms nearly cancel, so only scikit-learn's own BLAS gives its result.
        for k in range(0, n_features, BLAS_BLOCK):
            n = min(BLAS_BLOCK, n_features - k)
            axpy(blas, n, lane.mean_share, pointer(w, k), pointer(mean, k))
        factor = narrow(1.0 / lane.mean_divisor, w)
        for k in range(n_features):
            mean[k] *= factor
    scale, broken = narrow(lane.scale, w), False
    for k in range(n_features):
        broken |= not abs(w[k]) < math.inf
        w[k] *= scale
    lane.failed |= broken
    lane.scale, lane.mean_share, lane.mean_divisor = 1.0, 0.0, 1.0


@helper
def begin(lane: Any, paid: Any, width: int) -> None:
    lane.scale, lane.mean_share, lane.mean_divisor, lane.l1_due = 1.0, 0.0, 1.0, 0.0
    if lane.has_l1:
        for k in range(width):
            paid[k] = 0.0
    # Bottou's choice of the first step, from the size that weights typically reach.
    typical = math.sqrt(1.0 / math.sqrt(lane.alpha))
    lane.t0 = 1.0 / (typical / max(1.0, slope(lane, 1.0, -typical)) * lane.alpha)


@entry_point
def sweep_batch(
    values: Any,
    indices: Any,
    indptr: Any,
    rows: Any,
    targets: Any,
    row_weights: Any,
    order: Any,
    lanes: Any,
    weights: Any,
    means: Any,
    l1_paid: Any,
    buffer: Any,
    n_features: int,
    blas: int,
) -> None:
    """One `partial_fit` of every lane on the rows `rows[order]`.

    `values` is a matrix, with None for `indices` and `indptr`, or the data of a CSR matrix.
    `targets` and `row_weights` line up with `rows`. `weights`, `means` and `l1_paid` have a row
    for each lane, which like `buffer` may be padded with zeros.
    """
    count, width = weights.shape
    single = is_single(values)
    smallest_scale = 1e-6 if single else 1e-9
    per_line = 16 if single else 8
    for m in range(count):
        begin(lanes[m], pointer(l1_paid, m * width), width)
    last_t = last_power = decay = 1.0

    for i in range(len(order)):
        row = rows[order[i]]
        coming = rows[order[min(i + ROWS_AHEAD, len(order) - 1)]]
        if indptr is None:
            for j in range(0, min(n_features, 16 * per_line), per_line):
                prefetch(pointer(values, coming * n_features + j))
            prefetch(pointer(values, coming * n_features + n_features - 1))
            x, source = pointer(buffer, 0), pointer(values, row * n_features)
            for j in range(n_features):
                x[j] = source[j]
            start, n, intercept_rate = 0, width, 1.0
        else:
            prefetch(pointer(indptr, rows[order[min(i + 2 * ROWS_AHEAD, len(order) - 1)]]))
            for j in range(indptr[coming], indptr[coming + 1], per_line):
                prefetch(pointer(values, j))
                prefetch(pointer(indices, j))
            start, n = indptr[row], indptr[row + 1] - indptr[row]
            x, intercept_rate = pointer(values, start), SPARSE_INTERCEPT_RATE
        columns = pointer(indices, start)
        y, row_weight = np.float64(targets[order[i]]), row_weights[order[i]]
        squared_norm = -1.0

        # All predictions come first, so that none waits for another lane's branches.
        m = 0
        while m < count:
            w = pointer(weights, m * width)
            if single and indptr is None:
                lanes[m].dot = dot_in_any_order(w, x, n)
            elif m + 4 <= count:
                dots = four_dots(w, width, x, columns, n)
                lanes[m].dot, lanes[m + 1].dot, lanes[m + 2].dot, lanes[m + 3].dot = dots
                m += 3
            else:
                lanes[m].dot = dot_in_order(w, x, columns, n)
            m += 1

        for m in range(count):
            lane, w, mean = lanes[m], pointer(weights, m * width), pointer(means, m * width)
            p = narrow(lane.dot * lane.scale, w) + lane.intercept
            # NaN or infinity in the row ends up here too, even where the weights are zero.
            if lane.failed or not abs(p) < math.inf:
                lane.failed = True
                continue

            eta = lane.eta0
            if lane.schedule == s.OPTIMAL:
                eta = 1.0 / (lane.alpha * (lane.t0 + lane.t - 1.0))
            elif lane.schedule == s.INVSCALING:
                if lane.t != last_t or lane.power_t != last_power:
                    last_t, last_power, decay = lane.t, lane.power_t, lane.t**lane.power_t
                eta /= decay
            if lane.schedule < s.PA1:
                step = -eta * min(max(slope(lane, y, p), -STEEPEST), STEEPEST)
            else:
                if squared_norm < 0.0:
                    squared_norm = 0.0
                    for j in range(n):
                        squared_norm += np.float64(x[j]) * x[j]
                if squared_norm == 0.0 and lane.schedule == s.PA1:
                    continue
                step = passive_step(lane, y, p, squared_norm)
            class_weight = lane.positive_weight if y > 0.0 else lane.negative_weight
            step *= narrow(class_weight, w) * row_weight

            if lane.has_l2:
                lane.scale *= narrow(max(0.0, 1.0 - (1.0 - lane.l1_ratio) * eta * lane.alpha), w)
                if lane.scale < smallest_scale:
                    fold_scales(lane, w, mean, n_features, blas)
            averaging = lane.average_from <= lane.t
            if step != 0.0:
                rounded = narrow(step, w)
                add_row(w, x, columns, n, 1.0, np.float64(rounded / narrow(lane.scale, w)))
                if averaging:
                    add_row(mean, x, columns, n, lane.mean_share, -rounded / lane.scale)
                if lane.has_intercept:
                    lane.intercept += step * intercept_rate
            if averaging:
                seen = lane.t - lane.average_from + 1.0
                newest = 1.0 / narrow(seen, w)
                if seen > 1.0:
                    lane.mean_divisor /= 1.0 - newest
                lane.mean_share += newest * lane.mean_divisor * lane.scale
                lane.mean_intercept += (lane.intercept - lane.mean_intercept) / seen
            if lane.has_l1:
                lane.l1_due += lane.l1_ratio * eta * lane.alpha
                pull_to_zero(lane, w, pointer(l1_paid, m * width), columns, n)
            lane.t += 1.0

    for m in range(count):
        w, mean = pointer(weights, m * width), pointer(means, m * width)
        fold_scales(lanes[m], w, mean, n_features, blas)
        lanes[m].failed |= not abs(lanes[m].intercept) < math.inf


@entry_point
def shuffle(order: Any, seed: int) -> None:
    """Fisher-Yates, drawing 31 bits at a time from Marsaglia's 32-bit xorshift generator."""
    state = seed if seed else 1
    for i in range(len(order) - 1):
        state ^= (state << 13) & 0xFFFFFFFF
        state ^= state >> 17
        state ^= (state << 5) & 0xFFFFFFFF
        j = i + np.uint32(state & 0x7FFFFFFF) % np.uint32(len(order) - i)
        order[i], order[j] = order[j], order[i]
