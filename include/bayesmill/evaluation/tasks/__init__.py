"""The kinds of query that a suite can ask: the `Task` protocol in `base`, and a subpackage per implementation."""
