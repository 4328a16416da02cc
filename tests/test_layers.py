import ast
import subprocess
import sys
from pathlib import Path

import fqreg

LAYERS = [
    *("version", "documents", "validation", "numerics", "rows", "solvers", "estimation", "inference", "sampling"),
    *("data", "formula", "curves", "terms", "design", "fitted_model", "pipeline", "serialization", "results"),
]
LIBRARIES = {"numerics": {"threadpoolctl"}, "rows": {"tqdm", "dask"}}
LIBRARIES |= {layer: set() for layer in ("solvers", "estimation", "inference", "sampling")}


def list_imports(layer):
    root = Path(fqreg.__file__).parent
    for path in [*root.glob(f"{layer}.py"), *root.glob(f"{layer}/*.py")]:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                yield path, node.module
            elif isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)


def test_only_the_formula_package_imports_patsy():
    importers = {layer for layer in LAYERS for _, name in list_imports(layer) if name.startswith("patsy")}
    assert importers == {"formula"}


def test_imports_go_downward_only():
    for height, layer in enumerate(LAYERS):
        actual = [(path, name) for path, name in list_imports(layer) if name.startswith("fqreg")]
        assert actual or height < 3
        assert not [(path, name) for path, name in actual if f"{name}.".split(".")[1] not in LAYERS[: height + 1]]


def test_lower_layers_import_only_array_libraries():
    for layer, extra in LIBRARIES.items():
        used = {name.split(".")[0] for _, name in list_imports(layer)} - sys.stdlib_module_names
        assert used <= {"fqreg", "numpy", "scipy"} | extra


def test_import_loads_nothing_slow_or_optional():
    modules = subprocess.check_output([sys.executable, "-c", "import sys, fqreg; print(*sys.modules)"], text=True)
    assert not {"matplotlib", "statsmodels", "scipy.stats", "dask", "polars", "xarray", "tqdm"} & set(modules.split())
