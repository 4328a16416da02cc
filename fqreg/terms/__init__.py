"""Penalized terms: one module for each formula function."""
