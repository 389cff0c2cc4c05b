"""Folders of private files that are appended to, and stay within a size."""

import os
from pathlib import Path

from edge_agent.files import private_file, private_folder

PAGE = 4096  # the least that a file occupies, and that a write costs


def pages(size: int) -> int:
    """`size`, rounded up to whole pages."""
    return -(-size // PAGE) * PAGE


def append(path: Path, content: bytes) -> None:
    """All of it or none, so that a full disk leaves the file readable."""
    private_folder(path.parent)
    private_file(path)
    size = path.stat().st_size
    try:
        with path.open("ab") as file:
            file.write(content)
    except OSError:
        os.truncate(path, size)
        raise


def trim(newest: Path, most_bytes: int, most_files: int) -> None:
    """Deletes the files beside `newest` that were written longest ago."""
    others = [(path.stat(), path) for path in newest.parent.glob(f"*{newest.suffix}") if path != newest]
    total = pages(newest.stat().st_size)
    for count, (facts, path) in enumerate(sorted(others, key=lambda each: -each[0].st_mtime_ns), 2):
        total += pages(facts.st_size)
        if total > most_bytes or count > most_files:
            path.unlink()
