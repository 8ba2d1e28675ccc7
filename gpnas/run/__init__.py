"""Joins a method, the evaluator and a run directory."""
