"""Dataset lookup, dataset writing, and download of the official datasets."""
