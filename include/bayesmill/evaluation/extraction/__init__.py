"""Extracts answers and scripts from model replies."""
