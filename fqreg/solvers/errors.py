"""The error that every solver raises."""


class ConvergenceError(RuntimeError):
    """The solver stopped before it reached the minimum."""
