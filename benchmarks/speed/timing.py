"""Timing our calls and R's in the same way: the median of repeated runs."""

import json
import os
import subprocess
import tempfile
import time
import tracemalloc
from dataclasses import dataclass
from pathlib import Path

import numpy as np

BUDGET_SECONDS = 1.0


@dataclass(frozen=True)
class Peer:
    name: str
    seconds: float
    answer: np.ndarray


def measure_seconds(function, min_count=3, budget_seconds=BUDGET_SECONDS):
    function()
    times = []
    while len(times) < min_count or (sum(times) < budget_seconds and len(times) < 50):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def measure_peak_bytes(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def time_r_peers(job, methods, design, y, tau):
    """Each method that finishes, fastest first. R's BLAS is held to one thread, as ours is."""
    peers = []
    with tempfile.NamedTemporaryFile() as file:
        np.vstack([y, design.T]).tofile(file.name)
        for method in methods:
            task = {
                "path": file.name,
                "n": len(y),
                "d": design.shape[1],
                "job": job,
                "method": method,
                "tau": tau,
            }
            command = [
                "Rscript",
                Path(__file__).with_name("peers.R"),
                json.dumps(task | {"budget": BUDGET_SECONDS}),
            ]
            process = subprocess.run(
                command, capture_output=True, text=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}
            )
            if process.returncode == 0:
                output = json.loads(process.stdout.splitlines()[-1])
                peers.append(Peer(method, output["seconds"][0], np.array(output["answer"], dtype=float)))
    if not peers:
        raise RuntimeError(f"R finished none of {methods}: {process.stderr}")
    return sorted(peers, key=lambda peer: peer.seconds)


def print_ratio(work, our_seconds, peer_name, peer_seconds, is_slowdown=False):
    """Print a row of the table. The ratio is the peer's time over ours or, if `is_slowdown`, its inverse."""
    ratio = f"{our_seconds / peer_seconds:.1f}× as long" if is_slowdown else f"{peer_seconds / our_seconds:.1f}× faster"
    print(f"| {work} | {our_seconds * 1000:.1f} | {peer_name} | {peer_seconds * 1000:.1f} | {ratio} |", flush=True)


def print_quantity(work, value, unit):
    print(f"| {work} | | | | {value:.3g}{unit} |", flush=True)
