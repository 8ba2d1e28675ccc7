"""Runs a job somewhere, and journals it. It makes no decision."""
