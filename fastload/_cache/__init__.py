"""The pre-resized LMDB cache. docs/cache-format.md specifies what is on disk."""
