"""Parse a formula and evaluate its variables. Only this package imports patsy."""
