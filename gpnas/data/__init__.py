"""Readers, splits and caches."""
