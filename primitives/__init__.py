"""The built-in primitives, written against the same public API as a user's."""
