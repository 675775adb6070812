"""On PYTHONPATH while fastload is installed, so that new processes install it too."""
