"""Persistence: the run store, the run directory's lock and the sweep index."""
