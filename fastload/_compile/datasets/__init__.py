"""Recognises the datasets whose samples can be listed in a table."""
