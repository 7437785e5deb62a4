"""Evaluate tool-using agents on τ-bench-style tasks, over the network."""

import lazy_loader

# `__init__.pyi` lists the exports. Each is imported on first use, so that the CLI starts quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
