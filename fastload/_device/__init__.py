"""Puts batches on a device: CUDA streams, uploads, placement, and PrefetchedTensor."""
