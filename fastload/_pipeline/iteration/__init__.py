"""The iterators behind DataLoader: the native one, and a thin layer over torch's."""
