"""Gathers what a report shows, from a file or from the state folder."""

from collections.abc import Sequence
from pathlib import Path

from edge_agent.capture.inputs import name_of
from edge_agent.errors import UserError
from edge_agent.inference.scorer import Detector
from edge_agent.live.memory import read_progress
from edge_agent.offline import Analysis, observations
from edge_agent.pipeline import Policy
from edge_agent.site.folder import StateFolder
from edge_agent.site.journal import Journal
from edge_agent.site.learner import Schedule
from edge_agent.site.overview import Devices, Timeline
from edge_agent.site.profile import Profile
from edge_agent.views.report import render_report


def file_report(paths: Sequence[Path], detector: Detector, profile: Profile | None, policy: Policy) -> str:
    analysis, devices, timeline, alerts = Analysis(detector, profile, policy), Devices(), Timeline(), []
    for step in analysis.run(observations(paths)):
        devices.add(step.seen)
        timeline.add(step.seen["flow"]["end"], step.scores)
        alerts += step.alerts
    if not analysis.pipeline.is_watching:
        raise UserError(
            f"found no flows in {name_of(paths)}, so there is nothing to report; give a capture of IP traffic"
        )
    title = name_of(path.name or path.resolve().name for path in paths)
    return render_report(title, devices.rows(), timeline.rows(), analysis.pipeline.tracker.threshold, alerts)


def state_report(state: StateFolder, false_alerts_per_day: float) -> str:
    if (profile := state.load_profile()) is None:
        raise UserError(f"{state.path} holds no profile yet; let the agent learn, or give --read FILE")
    learner, timeline = read_progress(state.progress, Schedule(), steps=1)
    devices = Devices()
    for seen in (profile.normal, learner.fresh.arrays()[0]):
        devices.add(seen)
    alerts = [entry.current for entry in Journal(state.incidents).entries()]
    title = state.read_status().get("sensor", str(state.path))
    return render_report(title, devices.rows(), timeline.rows(), profile.threshold(false_alerts_per_day), alerts)
