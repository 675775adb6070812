"""Gets finished batches to the training loop: memory, threads, streams and devices."""
