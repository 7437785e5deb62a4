"""The built-in agents, their wrappers, and the loader of custom agents."""
