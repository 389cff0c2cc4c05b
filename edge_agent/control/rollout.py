"""Putting a model in place on one gateway, unless a trial shows that it is worse there."""

import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from edge_agent.control import decide
from edge_agent.control.verbs import Rollout
from edge_agent.errors import UserError
from edge_agent.inference.bundle import Bundle, name_in
from edge_agent.site.folder import StateFolder

TRIAL_SECONDS = 600.0  # the first one compiles the reader of captures


def roll_out(state: StateFolder, verb: Rollout, backend: str, operator: str) -> dict[str, Any]:
    bundle = replace(Bundle.read(verb.files.__getitem__, verb.model_name), name=verb.model_name)
    state.create()
    checks = _trial(state, bundle, backend, verb.force)
    state.roll_out(bundle)
    details = {"model": bundle.name, "hash": bundle.graph_hash[:12], "forced": verb.force}
    decide.record(state, "rollout", operator, **details)
    return {"model": bundle.name, "checks": checks}


def restore_model(state: StateFolder, operator: str) -> None:
    state.restore_model()
    decide.record(state, "restore_model", operator, model=name_in(state.model_folder()))


def _trial(state: StateFolder, bundle: Bundle, backend: str, is_forced: bool) -> list[str]:
    """In a process of its own, so that neither its memory nor a graph that crashes the backend harms an agent."""
    with tempfile.TemporaryDirectory() as folder:
        bundle.save(Path(folder))
        command = [sys.executable, "-m", "edge_agent.control.trial", folder, backend]
        command += [] if is_forced else [str(state.path.resolve())]
        try:
            done = subprocess.run(
                command, cwd=Path(__file__).parents[2], input=b"", capture_output=True, timeout=TRIAL_SECONDS
            )
            outcome = json.loads(done.stdout.splitlines()[-1])
        except subprocess.TimeoutExpired:
            raise UserError(f"the trial of {bundle.name} took over {TRIAL_SECONDS:.0f} s; nothing changed") from None
        except ValueError, IndexError:
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"status {done.returncode}"
            raise UserError(f"the trial of {bundle.name} crashed ({cause[:300]}); nothing changed") from None
    if "error" in outcome:
        raise UserError(outcome["error"])
    return outcome["checks"]
