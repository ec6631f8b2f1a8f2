"""Chooses profiles, prompts the teacher, and parses its replies."""
