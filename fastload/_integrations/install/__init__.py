"""Serves the loaders of a script that has not been edited."""
