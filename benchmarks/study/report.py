"""The study's measurements as a Markdown table."""

import numpy as np

HEADER = ["| Experiment | Measure | Overall | Range over designs | Designs |", "|---|---|---|---|---|"]
MEASURE_DESCRIPTIONS = {
    "pointwise": "Pointwise band's coverage",
    "simultaneous": "Simultaneous band's coverage",
    "scalar": "Scalar's coverage",
    "prediction": "Prediction's coverage",
    "effect": "Coverage of `effect` for a curve",
    "window effect": "Coverage of `effect` over a window",
    "rejection": "Rejection of a true null",
    "width ratio": "Width at `required_r` over the requested width",
}
# These experiments have a table row for each variant. The others pool their variants.
_REPORTED_BY_VARIANT = ("real_curves", "simulated_curves", "tail_only", "tests", "term_types", "sampling_designs")


def format_table(measurements):
    """`measurements` maps an experiment's name to a DataFrame with a row for each design, variant and run."""
    rows = [row for experiment, runs in measurements.items() for row in _summarize_experiment(experiment, runs)]
    return "\n".join([*HEADER, *("| " + " | ".join(row) + " |" for row in rows)])


def _summarize_experiment(experiment, runs):
    name = experiment.replace("_", " ")
    if experiment.startswith("qgam"):
        is_qgam = runs["variant"] == "qgam"
        yield _summarize_mean(f"{name}: qgam", runs[is_qgam], "pointwise")
        for measure, description in (("imse", "IMSE"), ("interval score", "Interval score")):
            for loss in runs.loc[~is_qgam, "variant"].unique():
                yield _summarize_ratio(f"{name}: {loss}", f"{description} over qgam's", runs, measure, loss, "qgam")
    elif experiment == "asymptotic_errors":
        cells = runs.groupby(["design", "variant"])
        ratios = cells["se"].mean() / cells["estimate"].std()
        yield _format_row(name, "Standard error over the estimate's standard deviation", ratios.mean(), ratios, 3)
    else:
        by_variant = experiment in _REPORTED_BY_VARIANT
        for variant, subset in runs.groupby("variant", sort=False) if by_variant else [("", runs)]:
            for measure in MEASURE_DESCRIPTIONS:
                if measure in subset and subset[measure].notna().any():
                    yield _summarize_mean(f"{name}: {variant}" if variant else name, subset, measure)
    if "composite" in set(runs["variant"]) and not experiment.startswith("qgam"):
        for measure, description in (("imse", "IMSE"), ("width", "Width")):
            yield _summarize_ratio(
                f"{name}: composite", f"{description} over the check loss's", runs, measure, "composite", "check"
            )
    if "imse about full" in runs:
        yield from _compare_samplers(name, runs)


def _compare_samplers(name, runs):
    method_and_r = runs["variant"].str.split(expand=True)
    runs = runs.assign(design=runs["design"] + ", r = " + method_and_r[1], variant=method_and_r[0])
    heavy_tailed = runs[runs["design"].str.split(" / ").str[2] == "t2"]
    for label, subset in ((name, runs), (f"{name}: t₂ curves", heavy_tailed)):
        for method in ("optL", "optA", "adaptive") if len(subset) else ():
            description = f"{method}'s IMSE about the full fit over uniform's"
            yield _summarize_ratio(label, description, subset, "imse about full", method, "uniform")


def _summarize_mean(name, runs, measure):
    means = runs.groupby(["design", "variant"])[measure].mean().dropna()
    return _format_row(name, MEASURE_DESCRIPTIONS[measure], means.mean(), means, 3)


def _summarize_ratio(name, description, runs, measure, variant, baseline):
    """Summarize each design's ratio of means by the geometric mean over designs."""
    paired = runs.pivot(index=["design", "run"], columns="variant", values=measure)[[variant, baseline]].dropna()
    means = paired.groupby("design").mean()
    ratios = means[variant] / means[baseline]
    return _format_row(name, description, np.exp(np.log(ratios).mean()), ratios, 2)


def _format_row(name, description, overall, values, digits):
    value_range = f"{values.min():.{digits}f}–{values.max():.{digits}f}"
    return [name, description, f"{overall:.{digits}f}", value_range, str(len(values))]
