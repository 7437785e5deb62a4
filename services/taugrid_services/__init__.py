"""The network services: the tool server and the harness service."""
