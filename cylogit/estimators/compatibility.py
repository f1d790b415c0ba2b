"""The parameters that scripts written for scikit-learn pass, and what they mean here."""

from math import inf
from typing import Any

import numpy as np

from cylogit._grid import read_Cs
from cylogit._input.arrays import read_numbers
from cylogit._input.parameters import choice, flag, integer, number
from cylogit._matrix import Floats
from cylogit._warnings import warn

UNSET = "deprecated"  # scikit-learn's default for a parameter that it is retiring
SOLVERS = ("auto", "lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga")
L1_RATIO_OF = {"l1": 1.0, "l2": 0.0}
PENALTIES = ("l1", "l2", "elasticnet", None, "none", UNSET)


def given(value: Any, default: Any) -> Any:
    """`value`, unless it is one of the placeholders that scikit-learn's `get_params` holds for a default."""
    return default if type(value) is str and value in (UNSET, "warn") else value


def read_C(C: Any, alpha: Any) -> float:
    """C, or the inverse of alpha, whichever is not left at 1."""
    C, alpha = number("C", given(C, 1.0), 0, inf, "(]"), number("alpha", alpha, 0)
    if alpha == 1:
        return C
    if C != 1:
        raise ValueError(f"alpha is 1 / C, so set only one of them; got alpha={alpha!r} and C={C!r}.")
    return 1 / alpha if alpha else inf


def read_grid(Cs: Any, alphas: Any) -> tuple[Floats | int | None, Floats | None]:
    """What `read_Cs` gives, from `Cs` or from `alphas`; and the alphas themselves, if they were listed."""
    Cs = given(Cs, None)
    is_count = isinstance(alphas, int | np.integer)
    if alphas is None or (Cs is not None and is_count and alphas == 10):  # scikit-learn's default
        return read_Cs(Cs), None
    if Cs is not None:
        raise ValueError("alphas are 1 / Cs, so set only one of them.")
    if is_count:
        return integer("alphas", alphas, 1), None
    values = read_numbers(alphas, "alphas").astype(float)
    if values.ndim != 1 or not values.size or not ((values >= 0) & (values < inf)).all():
        raise ValueError(f"alphas must be a count, or a list of finite numbers of at least 0; got {alphas!r}.")
    return inverse(values), values


def inverse(values: Any) -> Any:
    """From alpha to C, or back: 0 and infinity both mean no penalty."""
    with np.errstate(divide="ignore"):
        return 1 / np.abs(values)


def check_unused(model: Any) -> None:
    """Check the parameters that choose among scikit-learn's solvers. Every choice gives the same fit here."""
    choice("solver", model.solver, SOLVERS)
    flag("dual", given(model.dual, False))
    number("intercept_scaling", given(model.intercept_scaling, 1), 0, ends="()")
    if not (model.random_state is None or isinstance(model.random_state, np.random.RandomState | np.random.Generator)):
        integer("random_state", model.random_state)


def check_multi_class(multi_class: Any, n_classes: int) -> None:
    """Refuse one-versus-rest where it is another model than the softmax."""
    if choice("multi_class", multi_class, ("auto", "multinomial", "ovr", UNSET)) == "ovr" and n_classes > 2:
        raise ValueError(
            "multi_class='ovr' is not supported: three or more classes are one softmax. "
            "For one model a class, wrap this estimator in sklearn.multiclass.OneVsRestClassifier."
        )


def named_l1_ratios(penalty: Any, l1_ratios: list[float] | None) -> list[float] | None:
    """The l1 ratios to fit, which a named `penalty` overrules; None for no penalty at all."""
    if isinstance(penalty, int | float):
        raise ValueError(f"penalty, the first parameter, must be a name; got {penalty!r}. Did you mean C={penalty!r}?")
    choice("penalty", penalty, PENALTIES)
    if penalty == "elasticnet" and l1_ratios is None:
        raise ValueError("l1_ratio must be specified when penalty is 'elasticnet'.")
    if penalty in ("elasticnet", UNSET):
        return l1_ratios or [0.0]
    named = L1_RATIO_OF.get(penalty)
    if any(ratio not in (0, named) for ratio in l1_ratios or ()):
        warn(UserWarning(f"penalty={penalty!r} overrules l1_ratio, which is only used when penalty is 'elasticnet'."))
    return None if named is None else [named]


def in_legacy_shapes(results: dict[str, Any], classes: np.ndarray, l1_ratios: Any) -> dict[str, Any]:
    """Cross-validation's results by class, with the ratios' axis after that of C if any ratios were listed."""
    labels = classes[1:] if len(classes) == 2 else classes
    listed = given(l1_ratios, None) is not None and not (isinstance(l1_ratios, tuple) and l1_ratios == (0.0,))
    scores, paths, n_iter = (
        results[name].swapaxes(1, 2) if listed else results[name][:, 0]
        for name in ("scores_", "coefs_paths_", "n_iter_")
    )
    return {
        **{name: np.full(len(labels), results[name]) for name in ("C_", "alpha_", "l1_ratio_")},
        "scores_": dict.fromkeys(labels.tolist(), scores),
        "coefs_paths_": {label: paths[..., k, :] for k, label in enumerate(labels.tolist())},
        "n_iter_": n_iter[None],
    }
