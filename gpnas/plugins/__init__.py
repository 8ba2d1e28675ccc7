"""Users' own primitives."""
