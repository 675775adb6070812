"""Object stores, and the local copies of what they and network file systems hold."""
