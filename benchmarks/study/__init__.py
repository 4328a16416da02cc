"""The simulation study: `python -m benchmarks.study`."""
