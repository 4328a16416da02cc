"""The design matrix of a formula on some data."""
