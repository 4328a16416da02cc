"""Minimization of a penalized loss at fixed λ."""
