"""Finds what a training loop waits for, and reports it."""
