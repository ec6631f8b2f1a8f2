"""Builds the joint distribution of a study's context attributes from a user's table."""
