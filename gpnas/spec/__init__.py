"""What every method decodes to: a candidate, with its shapes and costs."""
