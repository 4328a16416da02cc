"""Timings beside R and statsmodels: `python -m benchmarks.speed`."""
