"""Convert a distilled or steered network to conditional probability tables (CPTs)."""

from bayesmill.simulation.export.tabulation import tabulate

__all__ = ["tabulate"]
