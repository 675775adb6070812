"""StallReport, the callback that splits a step's time."""
