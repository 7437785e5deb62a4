"""The types that are stored or sent over the network. This package does no I/O."""
