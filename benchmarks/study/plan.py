"""The designs and the number of runs of each experiment."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from benchmarks.study import experiments, qgam
from benchmarks.study.designs import (
    Design,
    RealResponse,
    build_real_curve_designs,
    build_simulated_designs,
    build_strong_signal_designs,
)
from benchmarks.study.sampling_designs import SamplingDesign, run_sampling_design


@dataclass(frozen=True)
class Experiment:
    run_once: Callable
    run_counts: dict


SIMULATED = build_simulated_designs()
REAL = build_real_curve_designs() + build_strong_signal_designs()
REAL_RESPONSES = [
    RealResponse("beijing", 0.5),
    RealResponse("beijing", 0.9),
    RealResponse("beijing", 0.1),
    RealResponse("electricity", 0.5),
    RealResponse("electricity", 0.1),
    RealResponse("electricity", 0.9),
]
TAIL_ONLY = [
    Design(shape, "normal", "normal", tau, n)
    for shape in ("tail-2", "tail-6")
    for tau, n in ((0.9, 4000), (0.95, 1000))
]
SIMULATED_LARGE = [replace(design, n=50_000) for design in SIMULATED]
SIMULATED_LARGE += [replace(design, curves="t2", n=50_000) for design in SIMULATED[::6]]
REAL_LARGE = [replace(design, n=12_000) for design in REAL if design.n == 2000 and design.curves != "nhanes"]
SAMPLING_DESIGNS = [
    SamplingDesign(kind, strength, curves, tau, n)
    for kind, strength, n in (
        *(("weights", 3, 1500), ("clusters", 10, 800), ("bimodal", 2, 1000), ("serial", 0.7, 1000)),
        *(("strata", 15, 1500), ("censored", 3, 1000), ("rounded", 1, 600), ("random", 5, 400)),
    )
    for curves, tau in (("normal", 0.5), ("nhanes", 0.1), ("beijing_temperature", 0.9))
]
# Every third design is held out: it is run only to evaluate a finished method, never to choose one.
HELD_OUT = {
    design
    for designs in (SIMULATED, REAL, REAL_RESPONSES, TAIL_ONLY, SIMULATED_LARGE, REAL_LARGE, SAMPLING_DESIGNS)
    for design in designs[2::3]
}

EXPERIMENTS = {
    "real_curves": Experiment(experiments.run_full_fits, dict.fromkeys(REAL, 200)),
    "real_curve_samplers": Experiment(experiments.run_samplers, dict.fromkeys(REAL_LARGE, 40)),
    "real_responses": Experiment(experiments.run_real_response, dict.fromkeys(REAL_RESPONSES, 40)),
    "simulated_curves": Experiment(
        experiments.run_full_fits, {design: 200 if design.n <= 10_000 else 40 for design in SIMULATED}
    ),
    "tail_only": Experiment(experiments.run_full_fits, dict.fromkeys(TAIL_ONLY, 200)),
    "qgam_real_curves": Experiment(
        experiments.run_qgam_comparison, {design: qgam.get_run_count(design) for design in REAL}
    ),
    "qgam_simulated_curves": Experiment(
        experiments.run_qgam_comparison,
        {design: qgam.get_run_count(design) for design in SIMULATED if qgam.get_run_count(design)},
    ),
    "sampling_designs": Experiment(run_sampling_design, dict.fromkeys(SAMPLING_DESIGNS, 400)),
    "few_responses": Experiment(
        experiments.run_few_responses,
        {Design("smooth", "normal", curves, 0.25, 50_000): 60 for curves in ("t2", "normal")},
    ),
    "samplers": Experiment(experiments.run_samplers, dict.fromkeys(SIMULATED_LARGE, 40)),
    "clusters": Experiment(
        experiments.run_clusters,
        {
            Design("smooth", "normal", "normal", 0.5, 600, 20): 600,
            Design("zero", "heteroscedastic", "t3", 0.25, 500, 5): 600,
            Design("near-linear", "normal", "low_rank", 0.9, 2000, 10): 600,
            Design("peak", "normal", "normal", 0.75, 10_000, 100): 300,
        },
    ),
    "weights": Experiment(
        experiments.run_weights,
        {Design("smooth", "t2", "normal", 0.25, 500): 600, Design("varying", "normal", "t3", 0.75, 10_000): 300},
    ),
    "bootstrap": Experiment(
        experiments.run_bootstrap,
        {
            Design("smooth", "heteroscedastic", "t3", 0.25, 300): 200,
            Design("near-linear", "normal", "normal", 0.5, 400, 8): 200,
            Design("peak", "t2", "normal", 0.75, 10_000): 200,
        },
    ),
    "tests": Experiment(
        experiments.run_hypothesis_tests,
        {
            Design("constant", "normal", "normal", 0.5, 200): 500,
            Design("linear", "skewed", "t3", 0.1, 500): 500,
            Design("smooth", "t2", "low_rank", 0.25, 1000): 500,
            Design("linear", "heteroscedastic", "normal", 0.9, 2000): 500,
            Design("constant", "normal", "normal", 0.5, 1000, 10): 500,
            Design("peak", "cauchy", "t3", 0.75, 20_000): 300,
        },
    ),
    "required_r": Experiment(
        experiments.run_required_r,
        {
            Design("smooth", "normal", "normal", 0.25, 100_000): 25,
            Design("peak", "t2", "t3", 0.5, 100_000): 25,
            Design("near-linear", "heteroscedastic", "normal", 0.9, 100_000): 25,
            Design("zero", "skewed", "t3", 0.75, 100_000): 25,
        },
    ),
    "asymptotic_errors": Experiment(
        experiments.run_asymptotic_errors,
        {Design("smooth", "normal", "normal", 0.25, 10_000): 500, Design("smooth", "t2", "t3", 0.5, 10_000): 500},
    ),
    "term_types": Experiment(
        experiments.run_term_types,
        {Design("smooth", "normal", "normal", 0.25, 500): 200, Design("smooth", "t2", "t3", 0.5, 10_000): 100},
    ),
}


def run_task(task):
    name, design, run = task
    rows = EXPERIMENTS[name].run_once(design, run)
    return [{"design": str(design), "variant": variant, "run": run, **row} for variant, row in rows.items()]
