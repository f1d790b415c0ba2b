"""What the solvers report, turned into errors and warnings in the user's terms."""

from collections.abc import Sequence

from cylogit._input import Training, non_finite_error
from cylogit._warnings import warn_not_converged


def bad_values_error(training: Training) -> ValueError:
    """The error for a fit that has met a value that is not finite."""
    return non_finite_error(training.problem.X, training.schema) or ValueError(
        "X, the weights or the offset hold values so large that their products overflow. Rescale them."
    )


def warn_of_failures(failures: Sequence[str | None]) -> None:
    """Give one ConvergenceWarning for all the fits that stopped short; the others' entries are None."""
    if reasons := [reason for reason in failures if reason is not None]:
        which = "The fit" if len(failures) == 1 else f"{len(reasons)} of {len(failures)} fits"
        warn_not_converged(f"{which} did not converge: {'; '.join(dict.fromkeys(reasons))}.")
