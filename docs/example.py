"""Fit made-up loans, in raw and unscaled columns, with the default settings."""

import numpy as np

import cylogit

rng = np.random.default_rng(0)
n = 200_000
names = ["age", "income", "late payments"]
X = np.column_stack([rng.integers(18, 80, n), rng.lognormal(10.5, 0.5, n), rng.poisson(0.6, n)])
true_coef = np.array([-0.03, -2e-5, 0.8])
y = rng.logistic(size=n) < X @ true_coef + 0.5  # True for a loan that defaults
train, test = slice(0, n // 2), slice(n // 2, n)

model = cylogit.LogisticRegression().fit(X[train], y[train])
print(f"{'':14} {'fitted':>10} {'true':>10}")
for name, fitted, true in zip(names, model.coef_[0], true_coef, strict=True):
    print(f"{name:14} {fitted:10.3g} {true:10.3g}")
print(f"Held-out accuracy {model.score(X[test], y[test]):.3f}, log loss {model.log_loss(X[test], y[test]):.4f}")
print(f"P(default) at age 30, income 25,000 and 2 late payments: {model.predict_one([30, 25_000, 2]):.3f}")
