"""The composite loss, which shares information across quantile levels."""
