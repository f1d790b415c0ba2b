"""The warnings that a fit can give."""


class ConvergenceWarning(UserWarning):
    """A fit stopped before it reached the optimum."""


class SeparationWarning(UserWarning):
    """Some unpenalised columns separate the classes, so their coefficients have no finite estimate."""
