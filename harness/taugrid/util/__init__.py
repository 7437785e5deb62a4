"""General utilities. This is the lowest layer: it imports no other harness package."""
