"""Reads a dataset and its transforms into a Source and Recipes, or says why it cannot."""
