"""Adapts fastai's loaders to the pipeline. Only fastload.fastai imports this."""
