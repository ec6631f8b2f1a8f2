"""Scores a fitted network against held-out replies."""
