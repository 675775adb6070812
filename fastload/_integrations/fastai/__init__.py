"""fastai as one more capture. Only fastload.fastai imports this."""
