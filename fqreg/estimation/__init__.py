"""Point estimates with automatic λ, and the quadratic approximation around them."""
