"""Fits a node to the teacher's replies."""
