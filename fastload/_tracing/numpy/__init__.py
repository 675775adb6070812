"""Lazy NumPy arrays: their readers, their views, and the way to tensors."""
