"""Planning, scheduling and running episodes."""
