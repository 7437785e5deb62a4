"""The τ² results format."""
