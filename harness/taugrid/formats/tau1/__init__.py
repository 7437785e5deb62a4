"""The τ¹ results format."""
