"""Compares a loader with the stock one, for a user who wants to see for themselves."""
