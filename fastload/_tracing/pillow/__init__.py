"""Lazy PIL images."""
