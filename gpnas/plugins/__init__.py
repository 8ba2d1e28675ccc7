"""Users' own primitives as text, so that they reach workers, resumed runs and saved models."""

from gpnas.plugins.collect import gather
from gpnas.plugins.loader import Source, classes, load
from gpnas.plugins.storage import read, store

__all__ = ["Source", "classes", "gather", "load", "read", "store"]
