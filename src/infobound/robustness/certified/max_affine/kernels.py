"""The worst that an attacker can do to affine functions, within an lp ball that a box cuts.

A `region` is (low, high, epsilon, order): one bound a feature, the budget and the p of the norm. Every margin
here is a dual value, so it is a true lower bound however early a search stops.

Arrays are copied and summed in loops: numba takes seconds to compile slice assignments and array expressions.
"""

import math

import numpy as np

from infobound.runtime.jit import inner, jit_sums, larger

Region = tuple[np.ndarray, np.ndarray, float, float]

MOST_ROOT_STEPS = 60
SETTLED = 1e-6  # The gap, in logits, at which a margin counts as exact.
RIVAL_SHARE = 1e-4  # A class that holds less of the softmax is left out of a gradient.


@inner
def _dot(first: np.ndarray, second: np.ndarray) -> float:
    total = first.dtype.type(0)
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@inner
def _add(target: np.ndarray, factor: float, values: np.ndarray) -> None:
    same = target.dtype.type(factor)
    for i in range(len(target)):
        target[i] += same * values[i]


@inner
def _copy(target: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(target)):
        target[i] = values[i]


@inner
def _smaller(first: float, second: float) -> float:
    return -larger(-first, -second)


@inner
def _round_stretch(slope: np.ndarray, room: np.ndarray, epsilon: float, most: float) -> float:
    """The t <= `most` at which min(t |slope|, room) has the length epsilon.

    The squared length is concave and piecewise linear in t squared, so Newton's steps from 0 end on the root.
    """
    real = slope.dtype.type
    stretch = 0.0
    for _ in range(MOST_ROOT_STEPS):
        free, spent, now = real(0), real(0), real(stretch)
        for i in range(len(slope)):
            stopped = now * abs(slope[i]) >= room[i]
            free += real(0) if stopped else slope[i] * slope[i]
            spent += room[i] * room[i] if stopped else real(0)
        if free == 0:
            return most
        after = math.sqrt(max(epsilon * epsilon - spent, 0.0) / free)
        if after >= most or after <= stretch * (1 + 1e4 * np.finfo(slope.dtype).eps):
            return min(max(after, stretch), most)
        stretch = after
    return stretch


@inner
def _filled(slope: np.ndarray, room: np.ndarray, threshold: float, stretch: float) -> float:
    real = slope.dtype.type
    total, cut, factor = real(0), real(threshold), real(stretch)
    for i in range(len(slope)):
        total += _smaller(larger(abs(slope[i]) - cut, real(0)) * factor, room[i])
    return total


@inner
def _thresholds(
    slope: np.ndarray, room: np.ndarray, epsilon: float, stretch: float, steepest: float
) -> tuple[float, float]:
    """The two sides of the slope above which the features use up an l1 budget."""
    below, above = 0.0, steepest
    if _filled(slope, room, 0.0, stretch) <= epsilon:
        return 0.0, 0.0
    for _ in range(14 if slope.itemsize == 4 else 50):
        middle = (below + above) / 2
        if _filled(slope, room, middle, stretch) > epsilon:
            below = middle
        else:
            above = middle
    return below, above


@inner
def _lowest(slope: np.ndarray, x: np.ndarray, region: Region, softness: float, shift: np.ndarray) -> float:
    """The least slope . shift + softness |shift|^2 / 2 around x. It leaves that shift in `shift`."""
    low, high, epsilon, order = region
    real = slope.dtype.type
    room, steepest, zero = shift, real(0), real(0)
    for i in range(len(x)):
        down, up = x[i] - low[i], high[i] - x[i]
        room[i] = _smaller(larger(down if slope[i] > 0 else up, zero), real(epsilon))
        steepest = larger(steepest, abs(slope[i]))
    if steepest == 0 or epsilon == 0:
        for i in range(len(x)):
            shift[i] = 0
        return 0.0
    # Without softness, a stretch so long that every slope which counts runs to its bound.
    stretch = 1 / softness if softness else epsilon / (steepest * np.finfo(slope.dtype).eps ** 2)
    stretch = min(stretch, np.finfo(slope.dtype).max / 4 / max(1.0, steepest))
    most, below, above, part = stretch, 0.0, 0.0, 0.0
    if order == 2:
        stretch = _round_stretch(slope, room, epsilon, most)
    elif order == 1:
        below, above = _thresholds(slope, room, epsilon, stretch, steepest)
        least, full = _filled(slope, room, above, stretch), _filled(slope, room, below, stretch)
        part = (epsilon - least) / (full - least) if full > least else 0.0  # Ties share what is left.
    factor, cut, lower_cut, share = real(stretch), real(above), real(below), real(part)
    fall, squares, excess = zero, zero, zero
    for i in range(len(x)):
        steep = abs(slope[i])
        size = _smaller(larger(steep - cut, zero) * factor, room[i])
        excess += (steep - cut) * size
        size += share * (_smaller(larger(steep - lower_cut, zero) * factor, room[i]) - size)
        fall += steep * size
        squares += size * size
        shift[i] = -size if slope[i] > 0 else size
    if order == 2 and 0 < stretch < most:  # The Lagrangian allows for a root that is a little off.
        return -fall + softness * squares / 2 + (1 / stretch - softness) * (squares - epsilon * epsilon) / 2
    if order == 1 and not softness:
        return -excess - above * epsilon
    return -fall + softness * squares / 2


@jit_sums
def lowest_shifts(
    slopes: np.ndarray, x: np.ndarray, region: Region, softness: float
) -> tuple[np.ndarray, np.ndarray]:
    """For each row of x and of `slopes`: the least slope . shift + softness |shift|^2 / 2, and that shift."""
    values, shifts = np.empty(len(x)), np.empty_like(x)
    for row in range(len(x)):
        values[row] = _lowest(slopes[row], x[row], region, softness, shifts[row])
    return values, shifts


@inner
def _against_piece(
    x: np.ndarray,
    own: np.ndarray,
    leads: np.ndarray,
    rival: np.ndarray,
    region: Region,
    steps: int,
    enough: float,
    mix: np.ndarray,
    shift: np.ndarray,
    work: np.ndarray,
) -> float:
    """A lower bound on how far the largest of the `own` pieces stays above one `rival` piece.

    Any `mix` of the own pieces is an affine function below their maximum, and by the minimax theorem the best
    mix gives the exact margin. Frank-Wolfe steps move weight from the mix's lowest piece to the highest, at
    the attacker's reply. `leads` are the own pieces' leads at x. The best mix and its reply are left behind.
    """
    slope, reply, trial = work[0], work[1], np.empty(len(mix))
    _copy(trial, mix)
    for i in range(len(x)):
        slope[i] = -rival[i]
    for mixed in range(len(own)):
        if trial[mixed]:
            _add(slope, trial[mixed], own[mixed])
    best, attained = -np.inf, np.inf
    for step in range(steps):
        fall = _lowest(slope, x, region, 0.0, reply)
        value = fall + _dot(trial, leads)
        if value > best:
            best = value
            _copy(mix, trial)
            _copy(shift, reply)
        if best >= enough or step == steps - 1:
            break
        top, bottom, highest, lowest = 0, 0, -np.inf, np.inf
        for piece in range(len(own)):
            lead = leads[piece] + _dot(own[piece], reply)
            if lead > highest:
                top, highest = piece, lead
            if trial[piece] > 0 and lead < lowest:
                bottom, lowest = piece, lead
        squares = _dot(reply, reply)
        attained = min(attained, highest - _dot(rival, reply))
        if attained - best <= SETTLED or top == bottom:
            break
        turn = work[2]
        for i in range(len(x)):
            turn[i] = own[top, i] - own[bottom, i]
        # The reply is about slope * squares / fall, which gives the curvature of a Newton step.
        curvature = _dot(turn, turn) * squares / max(-_dot(slope, reply), 1e-30)
        moved = min(trial[bottom], (highest - lowest) / max(curvature, 1e-30), 2 / (step + 3))
        trial[top] += moved
        trial[bottom] -= moved
        _add(slope, moved, turn)
    return best


@inner
def _against_class(
    x: np.ndarray,
    own: np.ndarray,
    rivals: np.ndarray,
    own_scores: np.ndarray,
    rival_scores: np.ndarray,
    reach: np.ndarray,
    region: Region,
    effort: tuple[int, int],
    enough: float,
    mix: np.ndarray,
    shift: np.ndarray,
    work: np.ndarray,
) -> tuple[float, int]:
    """The least margin over a class's pieces, and the piece that has it; -1 if all are above `enough`.

    `reach` is rivals x own: the most that an attacker without a box gains on each pair. The bounds that follow
    from it rule out most pieces unsearched. `effort` is the most pieces to search, and the steps for each.
    """
    bounds, starts = np.empty(len(rivals)), np.empty(len(rivals), np.intp)
    for rival in range(len(rivals)):
        bounds[rival], starts[rival] = -np.inf, 0
        for piece in range(len(own)):
            bound = own_scores[piece] - rival_scores[rival] - reach[rival, piece]
            if bound > bounds[rival]:
                bounds[rival], starts[rival] = bound, piece
    least, worst, trial, leads = enough, -1, np.empty(len(own)), np.empty(len(own))
    for _ in range(min(effort[0], len(rivals))):
        rival = 0
        for other in range(len(rivals)):
            if bounds[other] < bounds[rival]:
                rival = other
        if bounds[rival] >= least:
            break
        bounds[rival] = np.inf
        for piece in range(len(own)):
            trial[piece], leads[piece] = piece == starts[rival], own_scores[piece] - rival_scores[rival]
        margin = _against_piece(x, own, leads, rivals[rival], region, effort[1], least, trial, work[3], work)
        if margin < least:
            least, worst = margin, rival
            _copy(mix, trial)
            _copy(shift, work[3])
    return least, worst


@jit_sums
def certified_margins(
    x: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    scores: np.ndarray,
    reach: np.ndarray,
    region: Region,
    steps: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's least margin over each class (infinite for its own), and the shift that comes nearest to it.

    weights: classes x pieces x features. scores: rows x classes x pieces. reach: (classes x pieces) twice.
    """
    classes, pieces, features = weights.shape
    margins, shifts = np.empty((len(x), classes)), np.zeros((len(x), classes, features), x.dtype)
    mix, work = np.empty(pieces), np.empty((4, features), x.dtype)
    for row in range(len(x)):
        own = labels[row]
        for other in range(classes):
            margins[row, other] = np.inf
            if other != own:
                margins[row, other] = _against_class(
                    x[row], weights[own], weights[other], scores[row, own], scores[row, other],
                    reach[other, :, own], region, (pieces, steps), np.inf, mix, shifts[row, other], work,
                )[0]  # fmt: skip
    return margins, shifts


@inner
def _is_out_of_reach(
    scores: np.ndarray, reach: np.ndarray, row: int, own: int, other: int, enough: float
) -> bool:
    """Whether `_against_class` would search nothing. Of many classes most are so, and a call costs more than this."""
    for rival in range(scores.shape[2]):
        for piece in range(scores.shape[2]):
            if (
                scores[row, own, piece] - scores[row, other, rival] - reach[other, rival, own, piece]
                >= enough
            ):
                break
        else:
            return False
    return True


@jit_sums
def certified_gradient(
    x: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    scores: np.ndarray,
    reach: np.ndarray,
    region: Region,
    effort: tuple[int, int],
) -> tuple[float, np.ndarray, np.ndarray]:
    """The sum of the rows' certified losses, as far as a short search sees, and its gradient in weights and biases."""
    classes, pieces, features = weights.shape
    total, by_weight, by_bias = 0.0, np.zeros(weights.shape, x.dtype), np.zeros((classes, pieces), x.dtype)
    odds, worst = np.empty(classes), np.empty(classes, np.intp)
    mixes, shifts = np.empty((classes, pieces)), np.empty((classes, features), x.dtype)
    work = np.empty((4, features), x.dtype)
    for row in range(len(x)):
        own = labels[row]
        top, mass = 0.0, 0.0
        for other in range(classes):
            odds[other] = 0 if other == own else -np.inf
            enough = -top - math.log(RIVAL_SHARE)
            if other != own and not _is_out_of_reach(scores, reach, row, own, other, enough):
                margin, worst[other] = _against_class(
                    x[row], weights[own], weights[other], scores[row, own], scores[row, other],
                    reach[other, :, own], region, effort, enough, mixes[other], shifts[other], work,
                )  # fmt: skip
                if worst[other] >= 0:
                    odds[other], top = -margin, max(top, -margin)
        for other in range(classes):
            odds[other] = math.exp(odds[other] - top) if odds[other] > -np.inf else 0.0
            mass += odds[other]
        total += top + math.log(mass)
        for other in range(classes):
            share = odds[other] / mass
            if other != own and share > RIVAL_SHARE:
                attacked = shifts[other]
                _add(attacked, 1.0, x[row])
                _add(by_weight[other, worst[other]], share, attacked)
                by_bias[other, worst[other]] += share
                for piece in range(pieces):
                    if mixes[other, piece]:
                        _add(by_weight[own, piece], -share * mixes[other, piece], attacked)
                        by_bias[own, piece] -= share * mixes[other, piece]
    return total, by_weight, by_bias
