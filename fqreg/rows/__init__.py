"""Passes over the rows of a regression, in memory or on Dask."""
