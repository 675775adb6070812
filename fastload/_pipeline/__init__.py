"""Takes each batch from its indices to the training loop. docs/architecture.md follows one."""
