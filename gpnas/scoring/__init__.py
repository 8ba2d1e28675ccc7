"""The closed-form scorer, in NumPy and SciPy alone."""
