"""Fit Parquet files on two small Dask workers, beside one plain pass over the same columns.

python -m benchmarks.out_of_core EMPTY_DIRECTORY [ROWS]
"""

import pickle
import sys
import threading
import time
from functools import partial
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import psutil
from distributed import Client, LocalCluster

import fqreg
from fqreg.rows.dask_partitions import DaskPartitions

FILE_ROW_COUNT = 100_000
ROUND_COUNT = 3


def write_file(directory, index):
    data = fqreg.datasets.simulate(FILE_ROW_COUNT, curves="t3", points=50, seed=index)
    data.attrs = {}
    data.to_parquet(directory / f"{index:05}.parquet", use_dictionary=False)


def count_read(partition, log):
    with log.open("a") as file:
        file.write(f"{len(partition)}\n")
    return partition


def fit_model(data, method):
    fqreg.fqr("y ~ f(X) + age", data, 0.25, method, seed=0).fit()


def measure_job(client, job):
    """Seconds, the largest resident size of a worker, and the pickled size of all that came back."""
    workers = [psutil.Process(pid) for pid in client.run(lambda: psutil.Process().pid).values()]
    peak, received, done, original = [0], [0], threading.Event(), DaskPartitions._execute_tasks

    def record_peak_memory():
        while not done.wait(0.05):
            peak[0] = max(peak[0], *(worker.memory_info().rss for worker in workers))

    def count_transfer(partitions, execute, *arguments):
        results = original(partitions, execute, *arguments)
        received[0] += 0 if execute is dask.persist else len(pickle.dumps(results))
        return results

    DaskPartitions._execute_tasks = count_transfer
    threading.Thread(target=record_peak_memory).start()
    start = time.perf_counter()
    try:
        job()
    finally:
        DaskPartitions._execute_tasks = original
        done.set()
    return time.perf_counter() - start, peak[0], received[0]


def main(directory, rows):
    log = directory / "reads.log"
    options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "1.5GB", "host": "127.0.0.1"}
    with LocalCluster(**options, dashboard_address=None) as cluster, Client(cluster) as client:
        indices = [index for index in range(rows // FILE_ROW_COUNT) if not (directory / f"{index:05}.parquet").exists()]
        client.gather([client.submit(write_file, directory, index) for index in indices])
        print("| Rows | Work | Seconds | Over a plain pass | Passes | Peak worker, MB | To the client, MB |")
        print("|--:|---|--:|--:|--:|--:|--:|")
        for n in (rows // 10, rows):
            data = dd.read_parquet(sorted(map(str, directory.glob("*.parquet")))[: n // FILE_ROW_COUNT])
            logged = data.map_partitions(count_read, log, meta=data._meta)
            jobs = {"read and sum": logged.sum().compute}
            jobs |= {f"`{method}`": partial(fit_model, logged, method) for method in ("optL", "full")}
            runs = {name: [] for name in jobs}
            # Taking turns spreads any drift in the machine's speed over all three.
            for name, job in [*jobs.items()] * ROUND_COUNT:
                log.write_text("")
                runs[name].append((*measure_job(client, job), sum(map(int, log.read_text().split())) / n))
            plain = np.median(runs["read and sum"], axis=0)[0]
            for name, measured in runs.items():
                seconds, _, received, passes = np.median(measured, axis=0)
                peak, traffic = np.max(measured, axis=0)[1], f"{received / 1e6:.0f}" if received else ""
                figures = f"{seconds:.1f} | {seconds / plain:.1f} | {passes:.1f} | {peak / 1e6:.0f} | {traffic}"
                print(f"| {n:,} | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 20_000_000)
