"""Queries of the form P(target | given)."""
