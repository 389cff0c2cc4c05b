"""The live agent's model, and the one that the operator puts in its place."""

import logging
from pathlib import Path

from edge_agent.errors import UserError
from edge_agent.files import PACKAGED_MODEL
from edge_agent.inference.backends import load_detector
from edge_agent.inference.bundle import MANIFEST, name_in
from edge_agent.inference.scorer import Detector
from edge_agent.live.recorder import Report
from edge_agent.site.folder import StateFolder, stamp

log = logging.getLogger(__name__)


class ModelReloader:
    def __init__(self, state: StateFolder, chosen: Path | None, backend: str, report: Report) -> None:
        self._state, self._chosen, self._backend, self._report = state, chosen, backend, report
        self._stamp = stamp(self._folder / MANIFEST)
        self.name = name_in(self._folder)  # of the one in use

    @property
    def _folder(self) -> Path:
        return self._state.model_folder(self._chosen)

    def first(self) -> Detector:
        try:
            return load_detector(self._folder, self._backend)
        except UserError as error:
            if self._folder != self._state.model:
                raise
            detector, self.name = load_detector(PACKAGED_MODEL, self._backend), name_in(PACKAGED_MODEL)
            self._report("update_refused", f"Using the packaged model, because {error}.")
            return detector

    def changed(self) -> Detector | None:
        if (new := stamp(self._folder / MANIFEST)) == self._stamp:
            return None
        self._stamp = new
        try:
            detector = load_detector(self._folder, self._backend)
        except UserError as error:
            self._report("update_refused", f"Carrying on unchanged: {error}.")
            return None
        self.name = name_in(self._folder)
        log.info("Picked up a new model, %s.", self.name)
        return detector
