"""The errors that gpnas expects. Any other exception is a bug."""

import logging
import re
from collections.abc import Iterable
from difflib import get_close_matches

# Control codes but the line feed, the marks that reverse text, and the bytes of a name that is not valid text.
UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class UserError(ValueError):
    """A mistake in the user's input. The command prints its message and exits with 2."""

    def __str__(self) -> str:
        return printable(super().__str__())


class InvalidCandidate(UserError):
    """A candidate that cannot be built or trained: a bad shape, a broken limit, non-finite values."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A hint to append to a message about a misspelt name."""
    close = get_close_matches(name, list(known), n=1)
    return f" (did you mean {close[0]!r}?)" if close else ""


def printable(text: str) -> str:
    """With escapes in place of what a terminal would obey. Names of files and classes may hold anything."""
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def logger(name: str) -> logging.Logger:
    """One whose messages are printable."""

    def escape(record: logging.LogRecord) -> bool:
        record.msg, record.args = printable(record.getMessage()), ()
        return True

    (log := logging.getLogger(name)).addFilter(escape)
    return log
