"""Lazy tensors, and torchvision's transforms on them."""
