"""The state folder: where each file lies, who may write, and swapping in models."""

import errno
import fcntl
import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edge_agent.errors import UserError
from edge_agent.files import PACKAGED_MODEL, PARTIAL_FILES, make_private, private_file, private_folder, swapping_in

if TYPE_CHECKING:
    from edge_agent.inference.bundle import Bundle

# The folder may hold other things too, as with `--state .`, and those are left alone.
_OWN_FILES = (
    "site.db*",
    "site.backup.db",
    "site.damaged",
    "profile.*npz",
    "progress.npz",
    "status.json",
    "outbox.db*",
    "agent.lock",
    "commands.ledger",
)
_OWN_FOLDERS = ("incidents", "format-1", "models", "evidence", "history")
_DISK_FAULTS = (errno.EROFS, errno.ENOSPC, errno.EDQUOT, errno.EIO)


def default_state() -> Path:
    if from_systemd := os.environ.get("STATE_DIRECTORY"):
        return Path(from_systemd)
    if os.geteuid() == 0:
        return Path("/var/lib/cda-adn")
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "cda-adn").expanduser()


def stamp(path: Path) -> tuple[int, ...] | None:
    """Changes whenever the file is replaced or rewritten."""
    try:
        facts = path.stat()
    except OSError:
        return None
    return facts.st_ino, facts.st_mtime_ns, facts.st_size


class StateFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.database, self.backup = path / "site.db", path / "site.backup.db"
        self.model, self.previous_model = path / "model", path / "model.previous"
        self.status, self.outbox, self._lock = path / "status.json", path / "outbox.db", path / "agent.lock"
        self.ledger, self.evidence, self.history = path / "commands.ledger", path / "evidence", path / "history"

    @property
    def has_profile(self) -> bool:
        return self.database.exists() or (self.path / "profile.npz").exists()

    def create(self, despite_disk_faults: bool = False) -> None:
        """Also makes private what an earlier release or a copy left open."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            private_folder(self.path)
        except OSError as error:
            if despite_disk_faults and error.errno in _DISK_FAULTS:
                return
            raise UserError(
                f"can't make the state folder {self.path}: {error.strerror}; choose another with --state"
            ) from error
        if not os.access(self.path, os.W_OK):
            if despite_disk_faults and os.statvfs(self.path).f_flag & os.ST_RDONLY:
                return
            raise UserError(
                f"can't write to the state folder {self.path}; run as its owner, or choose another with --state"
            )
        for pattern in (*_OWN_FILES, *_OWN_FOLDERS):
            for path in self.path.glob(pattern):
                make_private(path)

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Held by the one live agent. The kernel lets go of it when that process dies."""
        self.create(despite_disk_faults=True)
        with ExitStack() as stack:
            file = None
            try:
                private_file(self._lock)
                file = stack.enter_context(self._lock.open())
            except OSError as error:
                if error.errno not in (*_DISK_FAULTS, errno.ENOENT):  # detection matters more than the lock
                    raise
            for _ in range(10):  # `status` holds it for an instant
                if file is None or _try_lock(file.fileno(), fcntl.LOCK_EX):
                    break
                time.sleep(0.05)
            else:
                raise UserError(
                    f"another agent is using the state folder {self.path}; stop it, or give each its own --state"
                )
            with suppress(OSError), self.editing(wait=False):
                for leftover in self.path.rglob(PARTIAL_FILES):
                    leftover.unlink()
            yield

    @contextmanager
    def editing(self, wait: bool = True) -> Iterator[None]:
        """Held while changing the database or the model. Without `wait`, raises BlockingIOError if another has it."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            yield
        finally:
            os.close(descriptor)

    def _has_agent(self) -> bool:
        with suppress(FileNotFoundError), self._lock.open() as file:
            return not _try_lock(file.fileno(), fcntl.LOCK_SH)
        return False

    def read_status(self) -> dict[str, Any]:
        is_running = self._has_agent()
        try:
            status = {"state": "stopped", "progress": 0.0, **json.loads(self.status.read_bytes())}
        except FileNotFoundError:
            if not (is_running or self.has_profile):
                raise UserError(
                    f"no agent has used the state folder {self.path}; start one, or check --state"
                ) from None
            status = {"state": "stopped", "progress": float(self.has_profile)}
        except (ValueError, TypeError) as error:
            raise UserError(f"{self.status} is damaged; a running agent rewrites it within a minute") from error
        if not is_running:
            return status | {"state": "stopped"}
        return status | {"state": "starting"} if status["state"] == "stopped" else status

    def model_folder(self, chosen: Path | None = None) -> Path:
        return chosen or (self.model if self.model.is_symlink() else PACKAGED_MODEL)

    def roll_out(self, bundle: Bundle) -> None:
        """Copies a bundle in, and makes it the model."""
        from edge_agent.inference.bundle import MANIFEST

        self.create()
        digest = hashlib.sha256(bundle.files[MANIFEST])  # which has the hashes of the rest
        kept = self.path / "models" / digest.hexdigest()[:12]
        with self.editing():
            for folder in (kept.parent, kept):
                private_folder(folder)
            bundle.save(kept)
            make_private(kept)
            self._link_model(kept.relative_to(self.path))
            in_use = {link.resolve() for link in (self.model, self.previous_model)}
            for old in kept.parent.iterdir():
                if old.resolve() not in in_use:
                    shutil.rmtree(old)

    def restore_model(self) -> None:
        if not self.model.is_symlink() and not self.previous_model.is_symlink():
            raise UserError(f"no model was rolled out to {self.path}, so there is none to go back from")
        with self.editing():
            self._link_model(self.previous_model.readlink() if self.previous_model.is_symlink() else None)

    def _link_model(self, target: Path | None) -> None:
        """No link means the packaged model."""
        current = self.model.readlink() if self.model.is_symlink() else None
        if current != target:
            for link, leads_to in ((self.previous_model, current), (self.model, target)):
                if leads_to is None:
                    link.unlink(missing_ok=True)
                else:
                    with swapping_in(link) as incoming:
                        incoming.symlink_to(leads_to)


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
