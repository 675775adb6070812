"""Carries out plans on the GPU. Only `kernels` imports Triton, and it is imported on first use."""
