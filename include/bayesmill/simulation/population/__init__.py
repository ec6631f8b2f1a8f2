"""Synthetic populations: their generation, their context rows and their file formats."""

from bayesmill.simulation.population.batches import population_batches

__all__ = ["population_batches"]
