"""The record of what this user has chosen to run: plug-ins' source, and clusters' addresses."""

import os
import warnings
from hashlib import sha256
from pathlib import Path

from gpnas.files import user_folder, write_text


def remember(content: str) -> None:
    try:
        write_text(_receipt(content), "")
    except OSError as error:
        warnings.warn(f"this run will need --trust ({error}); set XDG_DATA_HOME to avoid it", stacklevel=3)


def is_trusted(content: str) -> bool:
    return os.path.exists(_receipt(content))


def _receipt(content: str) -> Path:
    return user_folder("XDG_DATA_HOME", ".local/share") / "trusted" / sha256(content.encode()).hexdigest()
