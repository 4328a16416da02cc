"""Run the simulation study and print its table.

Real data are read from the directory that FQREG_DATA names. The comparison with qgam needs Rscript on the PATH.
"""

import argparse
import math
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.study import qgam, report
from benchmarks.study.plan import EXPERIMENTS, HELD_OUT, run_task


def run_experiment(name, pool, options):
    run_counts = {
        design: math.ceil(options.fraction * count)
        for design, count in EXPERIMENTS[name].run_counts.items()
        if options.designs == "all" or (design in HELD_OUT) == (options.designs == "held-out")
    }
    if name.startswith("qgam"):
        list(pool.map(qgam.load_fits, run_counts))
    tasks = [(name, design, run) for design, count in run_counts.items() for run in range(count)]
    return pd.DataFrame([row for rows in pool.map(run_task, tasks, chunksize=10) for row in rows])


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", nargs="*", choices=list(EXPERIMENTS), help="the default is all of them")
    parser.add_argument("--designs", choices=["all", "development", "held-out"], default="all")
    parser.add_argument("--fraction", type=float, default=1.0, help="the fraction of the planned runs to make")
    parser.add_argument("--jobs", type=int, default=os.process_cpu_count())
    parser.add_argument("--output-directory", type=Path, default=qgam.OUTPUT_DIRECTORY)
    parser.add_argument("--details", action="store_true", help="also print every design's means")
    parser.add_argument("--report-only", action="store_true", help="read the measurements in the output directory")
    return parser.parse_args()


def main():
    options, measurements = parse_options(), {}
    options.output_directory.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(options.jobs, initializer=threadpool_limits, initargs=(1,)) as pool:
        for name in options.experiments or EXPERIMENTS:
            path = options.output_directory / f"{name}-{options.designs}.csv"
            runs = pd.read_csv(path) if options.report_only else run_experiment(name, pool, options)
            if runs.empty:
                continue
            runs.to_csv(path, index=False)
            measurements[name] = runs
            if options.details:
                means = runs.drop(columns="run").groupby(["variant", "design"], sort=False).mean()
                print(means.sort_index(level=0, sort_remaining=False).round(3).to_string(), end="\n\n")
    print(report.format_table(measurements))


if __name__ == "__main__":
    main()
