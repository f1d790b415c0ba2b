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
    moving = np.append(np.ones(X.shape[1] - 1), rule.fit_intercept)
    z, sigma = np.zeros((X.shape[1], n_outputs)), np.zeros((X.shape[1], 1))
    z_sum, sigma_sum, threshold_sum, ridge_sum = 0 * z, 0 * sigma, 0 * sigma, 0 * sigma
    loss, error_sum, all_mass = 0.0, 0.0, 0.0
    for start in range(0, len(y), rule.batch_size):
        rows = slice(start, start + rule.batch_size)
        threshold, ridge = start * rule.l1 * penalised, start * rule.l2 * penalised + 1e-200
        losses, residuals = losses_and_residuals(X[rows] @ (soft(z, threshold) / (sigma + ridge)), y[rows])
        loss += losses @ weight[rows]
        errors = -np.expm1(-losses)
        leverages = weight[rows, None] * moving * X[rows] ** 2 / (sigma + ridge).T
        moves = errors * np.minimum(leverages, 3).sum(axis=1)
        dampings = 6 / (6 + np.maximum(moves, moves.sum() / np.sqrt(len(moves))))
        n_far = (np.clip(leverages - 100, 0, 1) * (sigma.T > 0)).sum(axis=1)
        for i in np.flatnonzero(weight[rows])[::-1]:
            row, s, total = X[start + i], weight[start + i], sigma + ridge
            x = (row * moving)[:, None]
            rate = np.count_nonzero(row) ** 0.5 / (6 * n_outputs**0.75 * np.sqrt(error_sum + 1))
            error_sum += errors[i]
            usual = rate * s * errors[i] * x**2
            first = np.maximum(s * x**2 / 3 - total, 0) * (sigma == 0)
            growth = np.max([usual, first, s * errors[i] * x**2 / 3 - total], axis=0)
            if 2 * n_far[i] <= np.count_nonzero(row):
                z += soft(z, threshold) / total * (np.minimum(usual, 0.1 * total) + first)
                z -= dampings[i] * s * x * residuals[i]
                sigma = sigma + growth
            else:
                growth = np.maximum(np.minimum(growth, total), first)
                z += soft(z, threshold) / total * growth
                sigma = sigma + growth
                z -= implicit_step(row @ (soft(z, threshold) / (sigma + ridge)), y[start + i], x, s, sigma + ridge)
            if (start + i) % 31 == 0:
                wanted = 10 * (1 + 2 * rate * (error_sum + 1)) * s * x**2
                frozen = (sigma_sum > 0.997 * all_mass * sigma) & (wanted > 0) & (wanted + ridge < sigma)
                share = np.where(frozen, np.maximum(wanted / (sigma + 1e-300), 1e-3), 1)
                z += soft(z, threshold) * (share - 1) * sigma / (sigma + ridge)
                z_sum += soft(z_sum, threshold_sum) * (share - 1) * sigma_sum / (sigma_sum + ridge_sum + 1e-300)
                sigma, sigma_sum = share * sigma, share * sigma_sum
        seen = start + len(losses)
        mass = len(losses) * (seen >= rule.average_from if rule.average_from else seen**2)
        all_mass += mass
        z_sum += mass * z
        sigma_sum += mass * sigma
        threshold_sum += mass * seen * rule.l1 * penalised
        ridge_sum += mass * (seen * rule.l2 * penalised + 1e-200)
    weights = soft(z_sum, threshold_sum) / (sigma_sum + ridge_sum)
    return weights[:-1].T, weights[-1], loss


def implicit_step(margins, label, x, weight, curvatures):
    """What the step of an outlying row takes from z."""
    (loss,), (residuals,) = losses_and_residuals(margins[None], np.array([label]))
    leverage, error = (x**2 / curvatures).sum(), -np.expm1(-loss)
    wanted, slope = loss + error * np.log1p(weight * leverage * error), leverage * residuals @ residuals
    return (wanted / slope if wanted < weight * slope else weight) * x * residuals
