"""Covariances, tests and sample sizes."""
