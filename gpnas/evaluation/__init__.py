"""The evaluator that all methods share."""
