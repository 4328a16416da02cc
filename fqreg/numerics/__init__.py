"""Linear algebra, bases, penalties, quadrature and loss functions on plain arrays."""
