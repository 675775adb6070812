"""Runs a dataset's own code, and hands it images and tensors whose pixels are deferred."""
