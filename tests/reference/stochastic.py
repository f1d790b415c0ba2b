"""Stochastic gradient descent with every weight brought up to date at every step."""

import numpy as np
from scipy.special import log_softmax


def soft(values, threshold):
    return np.sign(values) * np.maximum(np.abs(values) - threshold, 0)


def losses_and_residuals(margins, y):
    """For margins of shape (n, n_outputs): each row's log loss, and its derivative in the margins."""
    two_classes = margins.shape[1] == 1
    log_p = log_softmax(np.column_stack([0 * margins, margins]) if two_classes else margins, axis=1)
    residuals = np.exp(log_p) - np.eye(log_p.shape[1])[y]
    return -log_p[np.arange(len(y)), y], residuals[:, int(two_classes) :]


def step_size(rule, t):
    """For update t, counted from 1."""
    if rule.learning_rate == "optimal":
        return 1 / (rule.eta0 * (rule.eta0**-0.75 + t - 1))
    return rule.eta0 / t**rule.power_t if rule.learning_rate == "invscaling" else rule.eta0


def scheduled(X, y, weight, n_outputs, rule):
    """One pass from zero: coefficients, intercepts and the summed loss. The lasso is a cumulative threshold."""
    free, threshold, intercept = np.zeros((X.shape[1], n_outputs)), 0.0, np.zeros(n_outputs)
    loss, states, sizes = 0.0, [], []
    for t, start in enumerate(range(0, len(y), rule.batch_size), 1):
        rows = slice(start, start + rule.batch_size)
        losses, residuals = losses_and_residuals(X[rows] @ soft(free, threshold) + intercept, y[rows])
        loss += losses @ weight[rows]
        residuals *= weight[rows, None] / len(losses)
        eta = step_size(rule, t)
        decay = max(0, 1 - eta * rule.l2)
        free, threshold = decay * free - eta * X[rows].T @ residuals, decay * threshold + eta * rule.l1
        intercept = intercept - eta * residuals.sum(axis=0) * rule.fit_intercept
        if 0 < rule.average_from <= start + len(losses):
            states.append((free, threshold, intercept))
            sizes.append(len(losses))
    if states:
        free, threshold, intercept = (np.average(part, axis=0, weights=sizes) for part in zip(*states, strict=True))
    return soft(free, threshold).T, intercept, loss


def adaptive(X, y, weight, n_outputs, rule):
    """The same for the automatic rule, on columns that need no centring. The intercept is the last feature."""
    X = np.column_stack([X, np.ones(len(X))])
    penalised = np.append(np.ones(X.shape[1] - 1), 0)[:, None]
    z, sigma = np.zeros((X.shape[1], n_outputs)), np.zeros((X.shape[1], 1))
    sums, loss, error_sum = [0, 0, 0], 0.0, 0.0
    for start in range(0, len(y), rule.batch_size):
        rows = slice(start, start + rule.batch_size)
        threshold, ridge = start * rule.l1 * penalised, start * rule.l2 * penalised + 1e-200
        losses, residuals = losses_and_residuals(X[rows] @ (soft(z, threshold) / (sigma + ridge)), y[rows])
        loss += losses @ weight[rows]
        errors = -np.expm1(-losses)
        moves = errors * np.minimum(weight[rows, None] * X[rows] ** 2 / (sigma + ridge).T, 3).sum(axis=1)
        dampings = 6 / (6 + np.maximum(moves, moves.sum() / np.sqrt(len(moves))))
        for i in np.flatnonzero(weight[rows])[::-1]:
            x, s, total = X[start + i, :, None].copy(), weight[start + i], sigma + ridge
            rate = np.count_nonzero(x) ** 0.5 / (6 * n_outputs**0.75 * np.sqrt(error_sum + 1))
            x[-1] *= rule.fit_intercept
            growth = rate * s * errors[i] * x**2
            first = np.maximum(s * x**2 / 3 - total, 0) * (sigma == 0)
            z += soft(z, threshold) / total * (np.minimum(growth, 0.1 * total) + first)
            z -= dampings[i] * s * x * residuals[i]
            sigma = sigma + np.max([growth, first, s * errors[i] * x**2 / 3 - total], axis=0)
            error_sum += errors[i]
        seen = start + len(losses)
        state = z, seen * rule.l1 * penalised, sigma + seen * rule.l2 * penalised + 1e-200
        mass = len(losses) * (seen >= rule.average_from if rule.average_from else seen**2)
        sums = [total + mass * part for total, part in zip(sums, state, strict=True)]
    weights = soft(sums[0], sums[1]) / sums[2]
    return weights[:-1].T, weights[-1], loss
