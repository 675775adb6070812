"""Datasets with a __getitem__ of their own: reading it, and running it without its pixels."""
