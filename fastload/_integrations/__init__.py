"""Adapters for fastai, Lightning and Accelerate, and install()."""
