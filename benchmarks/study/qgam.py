"""R's qgam on the study's data sets. Its results are cached on disk."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.study.designs import compute_trapezoid_weights, generate_sample

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "output"


def get_run_count(design):
    """qgam's time grows with n, so it is not run above n = 2,000."""
    return 5 if design.n <= 500 else 2 if design.n <= 2000 else 0


def build_functionals(design, sample):
    """Return the rows whose product with β on the grid is scored: β(t), or ∫xβ for new low-rank curves."""
    point_count = len(sample.beta)
    if design.curves == "low_rank":
        return sample.new_data["X"] * compute_trapezoid_weights(point_count)
    return np.eye(point_count)


def load_fits(design):
    """Return an array of runs × (estimate, standard error) × functionals, running qgam if it is not cached."""
    run_count = get_run_count(design)
    cache_path = OUTPUT_DIRECTORY / f"qgam-{design.get_seed(run_count)}.npy"
    if not cache_path.exists():
        OUTPUT_DIRECTORY.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory() as directory:
            input_path, output_path = Path(directory, "input"), Path(directory, "output")
            with input_path.open("wb") as file:
                for run in range(run_count):
                    sample = generate_sample(design, run)
                    data, functionals = sample.data, build_functionals(design, sample)
                    weighted_curves = data["X"] * compute_trapezoid_weights(len(sample.beta))
                    np.column_stack([data["y"], data["age"], weighted_curves]).tofile(file)
                    functionals.tofile(file)
            arguments = [input_path, output_path, design.tau, run_count, design.n, *functionals.shape]
            subprocess.run(["Rscript", Path(__file__).with_suffix(".R"), *map(str, arguments)], check=True)
            np.save(cache_path, np.fromfile(output_path).reshape(run_count, 2, -1))
    return np.load(cache_path)
