"""Serves a dataset whose own code must run, by way of the tracer."""
