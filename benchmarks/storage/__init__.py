"""Storage that is far away: a folder that answers slowly, and an object store."""
