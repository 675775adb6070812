"""What a transform does, as plain data. Knows no engine and no framework."""
