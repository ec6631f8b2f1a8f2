"""Evaluates language models on inference: suites, tasks, prompts, modes, grading and statistics."""
