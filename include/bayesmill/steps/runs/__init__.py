"""The lifecycle of a run: freezing, model calls, publication."""
