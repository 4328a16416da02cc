"""The curves that `f()` can take: stored, transformed, lagged or presmoothed."""
