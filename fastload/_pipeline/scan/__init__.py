"""Finds the images of a traced dataset, for its cache."""
