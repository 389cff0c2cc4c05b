"""The state folder: where each file lies, who may write, and swapping in profiles and models."""

import fcntl
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edge_agent.errors import UserError
from edge_agent.files import replacing

if TYPE_CHECKING:
    from edge_agent.site.profile import Profile

PACKAGED_MODEL = Path(__file__).parents[1] / "model"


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
        self.profile, self.previous_profile = path / "profile.npz", path / "profile.previous.npz"
        self.model, self.previous_model = path / "model", path / "model.previous"
        self.progress, self.status, self.outbox = path / "progress.npz", path / "status.json", path / "outbox.db"
        self.incidents, self._lock = path / "incidents", path / "agent.lock"

    def create(self) -> None:
        try:
            self.path.mkdir(mode=0o750, parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(
                f"can't make the state folder {self.path}: {error.strerror}; choose another with --state"
            ) from error
        if not os.access(self.path, os.W_OK):
            raise UserError(
                f"can't write to the state folder {self.path}; run as its owner, or choose another with --state"
            )

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Held by the one live agent. The kernel lets go of it when that process dies."""
        self.create()
        with self._lock.open("a") as file:
            for _ in range(10):  # `status` holds it for an instant
                if _try_lock(file.fileno(), fcntl.LOCK_EX):
                    yield
                    return
                time.sleep(0.05)
        raise UserError(f"another agent is using the state folder {self.path}; stop it, or give each its own --state")

    def read_status(self) -> dict[str, Any]:
        if not (self.status.exists() and self._lock.exists()):
            if not self.profile.exists():
                raise UserError(f"no agent has used the state folder {self.path}; start one, or check --state")
            return {"state": "stopped", "progress": 1.0}
        try:
            status = json.loads(self.status.read_bytes())
        except ValueError as error:
            raise UserError(f"{self.status} is damaged; a running agent rewrites it within a minute") from error
        with self._lock.open() as file:
            return {**status, "state": "stopped"} if _try_lock(file.fileno(), fcntl.LOCK_SH) else status

    def load_profile(self) -> "Profile | None":
        from edge_agent.site.profile import Profile

        return Profile.load(self.profile) if self.profile.exists() else None

    def save_profile(self, profile: "Profile") -> None:
        self.create()
        if self.profile.exists():
            with self.profile.open("rb") as old, replacing(self.previous_profile) as file:
                shutil.copyfileobj(old, file)
        profile.save(self.profile)

    def restore_profile(self) -> None:
        from edge_agent.site.profile import Profile

        if not self.previous_profile.exists():
            raise UserError(f"{self.path} holds no previous profile; calibrate a new one")
        self.save_profile(Profile.load(self.previous_profile))

    def model_folder(self, chosen: Path | None = None) -> Path:
        return chosen or (self.model if self.model.is_symlink() else PACKAGED_MODEL)

    def roll_out(self, bundle: Path, name: str) -> None:
        """Copies a checked bundle in, and makes it the model."""
        self.create()
        kept = self.path / "models" / name
        if not kept.exists() or not kept.samefile(bundle):
            shutil.copytree(bundle, kept, dirs_exist_ok=True)
        self._link_model(Path("models", name))
        in_use = {link.resolve() for link in (self.model, self.previous_model)}
        for old in kept.parent.iterdir():
            if old.resolve() not in in_use:
                shutil.rmtree(old)

    def restore_model(self) -> None:
        if not self.model.is_symlink() and not self.previous_model.is_symlink():
            raise UserError(f"no model was rolled out to {self.path}, so there is none to go back from")
        self._link_model(self.previous_model.readlink() if self.previous_model.is_symlink() else None)

    def _link_model(self, target: Path | None) -> None:
        """No link means the packaged model."""
        current = self.model.readlink() if self.model.is_symlink() else None
        if current != target:
            for link, leads_to in ((self.previous_model, current), (self.model, target)):
                if leads_to is None:
                    link.unlink(missing_ok=True)
                else:
                    incoming = self.path / f".link.{os.getpid()}"
                    incoming.symlink_to(leads_to)
                    incoming.replace(link)


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
