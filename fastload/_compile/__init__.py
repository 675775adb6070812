"""Reads a dataset and its transforms into a Table and Recipes, or says why it cannot."""
