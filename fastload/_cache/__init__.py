"""The pre-resized LMDB cache. docs/contributing/cache-format.md specifies what is on disk."""
