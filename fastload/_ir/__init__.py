"""The plain data that fetchers and engines exchange. It imports nothing of ours but `_core`."""
