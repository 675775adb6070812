"""fastai's batch transforms on the GPU's kernels."""
