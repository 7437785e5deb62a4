"""Sweeps: expand a matrix of settings into runs, and execute them on a backend. See docs/sweeps.md."""
