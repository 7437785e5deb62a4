"""Simulated users and their personas."""
