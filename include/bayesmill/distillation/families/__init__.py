"""Node families: classes with `fit(training_data) -> NodeFit`, registered under the entry point `bayesmill.nodes`."""
