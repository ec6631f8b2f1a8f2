"""Crosstabs, paired differences, and backtests against surveys."""
