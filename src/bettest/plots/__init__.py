"""Plots in matplotlib. Each takes a result and `ax=None`, and returns the axes that it drew on."""

import lazy_loader

# The plots are listed in __init__.pyi, and matplotlib is imported with the first one used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
