"""The release of fqreg."""

__version__ = "0.3.1"
