"""Posteriors and marginals, exact or sampled. `method_selection` chooses between the methods."""
