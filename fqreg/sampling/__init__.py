"""Subsampling probabilities."""
