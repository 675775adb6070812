"""fastai's loaders on fastload's engines."""
