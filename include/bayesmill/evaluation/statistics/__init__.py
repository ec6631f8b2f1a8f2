"""Scores, intervals, ranks, capacity and drift."""
