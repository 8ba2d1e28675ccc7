"""The errors that gpnas expects. Any other exception is a bug."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """A mistake in the user's input. The command prints its message and exits with 2."""


class InvalidCandidate(UserError):
    """A candidate that cannot be built or trained: a bad shape, a broken limit, non-finite values."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A hint to append to a message about a misspelt name."""
    close = get_close_matches(name, list(known), n=1)
    return f" (did you mean {close[0]!r}?)" if close else ""
