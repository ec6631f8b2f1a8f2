"""Randomized quasi-Monte Carlo with likelihood weighting."""
