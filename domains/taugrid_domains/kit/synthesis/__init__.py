"""Building blocks of the built-in task generators: fake data, text templates and requests."""
