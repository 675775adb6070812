"""Serves a known dataset from a table, with no Python for each sample."""
