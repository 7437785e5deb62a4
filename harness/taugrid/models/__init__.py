"""One interface to language models, for every provider."""
