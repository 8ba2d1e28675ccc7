"""Typed trees: generator, parser, interpreter and operators."""
