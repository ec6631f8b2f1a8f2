"""Distills a teacher's conditional probabilities into a network: elicitation, fitting and fidelity."""
