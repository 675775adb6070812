"""Takes each batch from its indices to the training loop. See docs/contributing/architecture.md."""
