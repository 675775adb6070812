"""Reads a dataset and its transforms into a Table and CompiledTransforms, or says why it cannot."""
