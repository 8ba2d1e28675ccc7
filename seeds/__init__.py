"""Hand-written starting trees, as text."""
