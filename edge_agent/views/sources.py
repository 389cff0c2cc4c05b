"""Gathers what a report shows, from a file or from the state folder."""

from collections.abc import Sequence
from pathlib import Path

from edge_agent.capture.files import stream_traffic
from edge_agent.capture.inputs import name_of
from edge_agent.control.decide import stored
from edge_agent.engine import Engine
from edge_agent.errors import UserError
from edge_agent.incidents.alerts import current
from edge_agent.offline import analysed
from edge_agent.site.folder import StateFolder
from edge_agent.site.listing import device_rows
from edge_agent.site.sensitivity import Sensitivity
from edge_agent.site.timeline import Timeline
from edge_agent.views.report import render_report


def file_report(paths: Sequence[Path], engine: Engine) -> str:
    timeline, alerts = Timeline(), []
    for step in analysed(engine, stream_traffic(paths)):
        timeline.add(step.seen["flow"]["end"], step.scores)
        alerts += step.events
    if not len(timeline.points):
        raise UserError(
            f"found no flows in {name_of(paths)}, so there is nothing to report; give a capture of IP traffic"
        )
    title = name_of(path.name or path.resolve().name for path in paths)
    return render_report(title, device_rows(engine.site), timeline.rows(), engine.threshold, alerts)


def state_report(state: StateFolder, false_alerts_per_day: float) -> str:
    contents = stored(state)
    if contents.profile is None or (site := contents.profile.site).fitted_at is None:
        raise UserError(f"{state.path} holds no profile yet; let the agent learn, or give --read FILE")
    alerts = [current(incident) for incident in sorted(contents.incidents.values(), key=lambda each: each.start)]
    threshold = Sensitivity(site.episodes, site.fitted_at, false_alerts_per_day).threshold
    title = state.read_status().get("sensor", str(state.path))
    return render_report(title, device_rows(site), contents.profile.timeline.rows(), threshold, alerts)
