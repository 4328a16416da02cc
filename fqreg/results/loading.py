"""Read a saved result."""

from os import PathLike

from fqreg.formula.namespaces import resolve_namespace
from fqreg.results.process import FQRProcess
from fqreg.results.results import FQRResults
from fqreg.serialization.files import read_result
from fqreg.validation import validate_flag


def load(path: str | PathLike[str], trusted: bool = False) -> FQRResults | FQRProcess:
    """Read a result written by `save`, in this or any earlier release.

    Parameters
    ----------
    path : str or path
        The file.
    trusted : bool
        By default no module that the file names is imported, and `predict` evaluates only columns,
        constants, operators, and NumPy's, patsy's and fqreg's own transforms. True lets it run any
        code in the formula, and finds your own functions by name where `load` is called.

    Examples
    --------
    >>> import fqreg, tempfile
    >>> result = fqreg.fqr("y ~ f(X)", fqreg.datasets.simulate(500, seed=0)).fit()
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     result.save(f"{directory}/fit.fqr")
    ...     fqreg.load(f"{directory}/fit.fqr").params.equals(result.params)
    True
    """
    saved = read_result(path, resolve_namespace() if validate_flag("trusted", trusted) else None)
    results = [
        FQRResults(model, None, {"prsquared": value})
        for model, value in zip(saved.models, saved.pseudo_r_squared, strict=True)
    ]
    return FQRProcess(results, saved.joint_covariance) if saved.is_process else results[0]
