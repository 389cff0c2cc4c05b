"""The container of every file in the state folder: arrays and a JSON header, checksummed, with a format version."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from edge_agent.errors import UserError
from edge_agent.files import replacing

FORMAT_VERSION = 1


class DamagedError(UserError):
    pass


def write_archive(path: Path, header: dict[str, Any], **arrays: Any) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **header})
    with replacing(path, private=True) as file:
        np.savez_compressed(file, header=np.frombuffer(text.encode(), np.uint8), **arrays)


@contextmanager
def read_archive(path: Path, remedy: str = "delete it") -> Iterator[tuple[dict[str, Any], Any]]:
    """The header and the arrays. Whatever the block finds missing or malformed is reported as damage."""
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            header = json.loads(arrays["header"].tobytes())
            if header["format_version"] > FORMAT_VERSION:
                raise UserError(f"{path} is from a newer release; upgrade cda-adn")
            yield header, arrays
    except (PermissionError, FileNotFoundError) as error:
        raise UserError(f"can't read {path}: {error.strerror}; check --state, and run as the agent's user") from error
    except (OSError, EOFError, ValueError, KeyError, TypeError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise DamagedError(f"{path} is damaged; {remedy}") from error
