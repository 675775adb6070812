"""verify, diagnose and the command line."""
