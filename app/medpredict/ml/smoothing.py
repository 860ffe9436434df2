"""A penalised logistic regression that chooses its own penalties, with no cross-validation.

Each penalty is the precision of a normal prior on a group of coefficients. Inside Newton's loop,
MacKay's evidence update (1992) sets it to the number of those that the rows determine, over their
sum of squares.
"""

import numpy as np

from medpredict.ml.arrays import Floats, Ints, blocks
from medpredict.ml.solvers import logit, sigmoid

_STEPS = 30
_CONVERGED = 0.002  # the root mean square change in the log-odds, weighted by information
_UPDATES_A_STEP = 4
_SMALL = 200  # coefficients; with more, an update costs as much as a step
# Each penalty is drawn towards a start, as if by so many more coefficients. The first of each pair
# is for the shared penalty.
_STARTS = 10.0, 50.0
_PULLS = 1.0, 3.0
_POOL = 1.0
_MOST_PENALTY = 1e5
_BLOCK = 2048  # rows whose share of the Hessian is computed in cache


def fit_with_evidence(matrix: Floats, y: Ints, group: Ints, constraints: Floats) -> Floats:
    """The coefficients, [p], of a matrix [p, n] whose last row is the intercept's.

    `group` numbers the penalty of each other row. The result keeps `constraints @ w` at 0 or more.
    """
    groups = int(group.max(initial=0)) + 1
    start, pull = (np.where(np.arange(groups), own, shared) for shared, own in (_STARTS, _PULLS))
    penalties = start
    w = np.zeros(len(matrix))
    w[-1] = logit(np.array(y.mean()))
    z = w @ matrix
    for _ in range(_STEPS):
        p = sigmoid(z)
        information = _information(matrix, p * (1 - p))
        target = matrix @ (y - p) + information @ w
        for _ in range(_UPDATES_A_STEP if len(w) <= _SMALL else 1):
            penalty = np.append(penalties[group], 1e-9)
            covariance = _inverse(information + np.diag(penalty))
            best = covariance @ target
            determined = np.bincount(group, (1 - penalty * covariance.diagonal())[:-1], groups)
            squares = np.bincount(group, best[:-1] ** 2, groups)
            # Few rows say little of one feature's bends, so each is drawn towards those of all.
            typical = (determined[1:].sum() + _POOL) / (squares[1:].sum() + _POOL / start[-1])
            towards = np.where(np.arange(groups), typical, start[0])
            penalties = np.minimum((determined + pull) / (squares + pull / towards), _MOST_PENALTY)
        step = _nearest_allowed(best, covariance, constraints) - w
        change = step @ matrix

        # A full step can overshoot where the classes nearly separate.
        before, size = _objective(z, y, w, penalty), 1.0
        while size > 1e-3 and _objective(z + size * change, y, w + size * step, penalty) < before:
            size /= 2
        w, z = w + size * step, z + size * change
        if step @ information @ step < _CONVERGED**2 * information[-1, -1]:
            break
    return w


def _information(matrix: Floats, variance: Floats) -> Floats:
    total, root = np.zeros((len(matrix), len(matrix))), np.sqrt(variance)
    for rows in blocks(len(root), _BLOCK):
        scaled = matrix[:, rows] * root[rows]
        total += scaled @ scaled.T
    return total


def _inverse(matrix: Floats) -> Floats:
    """Of a positive definite matrix. A large one goes by halves, which is several times quicker."""
    if len(matrix) <= _SMALL:
        return np.linalg.inv(matrix).astype(np.float64)
    half = len(matrix) // 2
    first, coupling = _inverse(matrix[:half, :half]), matrix[:half, half:]
    solved = first @ coupling
    second = _inverse(matrix[half:, half:] - coupling.T @ solved)  # of the Schur complement
    corner = -solved @ second
    return np.block([[first - corner @ solved.T, corner], [corner.T, second]])


def _objective(z: Floats, y: Ints, w: Floats, penalty: Floats) -> float:
    return float(
        y @ z - (np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z)))).sum() - penalty @ w**2 / 2
    )


def _nearest_allowed(best: Floats, covariance: Floats, constraints: Floats) -> Floats:
    """The likeliest coefficients that meet the constraints, by Lawson and Hanson's method."""
    if not len(constraints):
        return best
    pushes = covariance @ constraints.T
    coupling, values = constraints @ pushes, constraints @ best
    force, is_held = np.zeros(len(values)), np.zeros(len(values), np.bool_)
    for _ in range(3 * len(values)):
        slack = np.where(is_held, 0, values + coupling @ force)
        if slack.min() > -1e-12:
            break
        is_held[slack.argmin()] = True
        while is_held.any():
            wanted = np.zeros(len(values))
            held = np.ix_(is_held, is_held)
            wanted[is_held] = np.linalg.lstsq(coupling[held], -values[is_held])[0]
            pulls = np.flatnonzero(wanted < 0)  # A constraint can only push, so release the first.
            if not len(pulls):
                force = wanted
                break
            reach = force[pulls] / (force[pulls] - wanted[pulls])
            force += reach.min() * (wanted - force)
            is_held[pulls[reach.argmin()]] = False
    return best + pushes @ force
