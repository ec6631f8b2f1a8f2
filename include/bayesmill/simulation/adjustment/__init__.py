"""Calibration and steering: their targets, and the solver that they share."""
