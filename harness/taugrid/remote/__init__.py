"""The client of the harness service."""
