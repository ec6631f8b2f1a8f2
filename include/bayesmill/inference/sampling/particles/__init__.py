"""Integrates over the hidden variables of one profile at a time, with a compiled kernel."""
