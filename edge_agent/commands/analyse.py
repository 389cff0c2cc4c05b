"""The commands that read traffic."""

import logging
import os
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from edge_agent.commands.options import BROKER, MODEL, POLICY, ManyFiles, options, rank, reads_file
from edge_agent.commands.settings import (
    Given,
    broker_of,
    detector_of,
    engine_of,
    home_of,
    live_settings_of,
    open_output,
    policy_of,
    print_events,
    started,
)
from edge_agent.errors import UserError
from edge_agent.files import DEMO, PACKAGED_MODEL
from edge_agent.live.footprint import economise
from edge_agent.site.folder import StateFolder

log = logging.getLogger(__name__)

DELIVERY_SECONDS = 15.0


@click.group(
    cls=ManyFiles,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(package_name="cda-adn")
@options("iface", "read", "scores", *MODEL, *POLICY, *BROKER, "home_assistant", "metrics", "eve", "operator_key")
def agent(**given: Any) -> None:
    """Find attacks on a live interface or in a file, and print events as JSON lines."""
    if click.get_current_context().invoked_subcommand:
        return
    economise()
    if reads_file():
        _analyse(given)
    elif rank("scores") == 0:
        raise click.UsageError("--scores works with --read only.")
    else:
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # until the agent runs, there is nothing to save
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # neither a closed terminal nor logrotate ends detection
        from edge_agent.kernel_cache import ensure_writable_cache

        ensure_writable_cache()
        from edge_agent.live.service import serve

        settings, broker = live_settings_of(given), broker_of(given)
        extras = {name: given[name] for name in ("model", "backend", "home_assistant", "metrics")}
        extras["read_again"] = lambda: live_settings_of(_options_now())
        serve(given["iface"], StateFolder(given["state"]), settings, broker, print_events, **extras)


def _options_now() -> Given:
    """The same command line, over the config file as it is now."""
    try:
        return agent.make_context("edge-agent", sys.argv[1:]).params
    except click.ClickException as error:
        raise UserError(error.format_message().rstrip(".")) from None


def _analyse(given: Given) -> None:
    from edge_agent.capture.files import stream_traffic
    from edge_agent.delivery.eve import EveLog
    from edge_agent.offline import analysed, write_scores

    policy = policy_of(given)
    # A broker or a log in the gateway's config file isn't meant for a file named on the command line.
    broker = broker_of(given) if rank("mqtt") <= rank("read") else None
    batches = started(stream_traffic(given["read"]))
    eve = EveLog(given["eve"]) if given["eve"] and rank("eve") <= rank("read") else None
    engine = engine_of(given, policy)
    steps, count, incidents = analysed(engine, batches), 0, 0
    with ExitStack() as stack:
        if given["scores"]:
            steps = write_scores(steps, stack.enter_context(open_output(given["scores"], given["read"])))
            stack.callback(steps.close)
        publisher = None
        if broker:
            from edge_agent.delivery.publisher import Publisher

            publisher = stack.enter_context(Publisher(broker, policy.origin.sensor, None))
        for step in steps:
            if publisher:
                publisher.send(step.events)
            if eve:
                eve.write(step.events)
            print_events(step.events)
            count += len(step.seen)
            incidents += sum(event["incident"]["state"] == "open" for event in step.events if "incident" in event)
        while publisher and (queued := publisher.stats()["queued"]):
            if not publisher.drain(DELIVERY_SECONDS) and publisher.stats()["queued"] == queued:
                raise UserError(f"{queued} alerts didn't reach {broker}; check the broker, and read the file again")
    log.info("Flows: %d; incidents: %d; backend: %s.", count, incidents, engine.detector.backend)


@click.command()
@click.argument("more_files", nargs=-1, type=click.Path(path_type=Path, readable=False), metavar="[FILE]...")
@options("iface", "read", *MODEL, "learn_seconds", "vetted", "home_net")
def calibrate(more_files: tuple[Path, ...], **given: Any) -> None:
    """Make the site's profile from normal traffic: --read FILE... or --iface NAME."""
    from edge_agent.control.decide import install, local_operator

    state, is_offline = StateFolder(given["state"]), more_files or reads_file()
    detector, home = detector_of(given), home_of(given)
    if is_offline:
        from edge_agent.capture.files import stream_traffic
        from edge_agent.capture.inputs import files_in
        from edge_agent.offline import calibrated

        paths = [*(given["read"] if rank("read") == 0 or not more_files else ()), *more_files]
        files_in(paths)  # a wrong name fails before the state folder is made
        state.create()
        site = calibrated(detector, stream_traffic(paths), given["windows"], given["vetted"], home)
    else:
        from edge_agent.live.service import calibrate_live
        from edge_agent.live.tap import Tap
        from edge_agent.offline import calibration_policy
        from edge_agent.site.site import Schedule

        tap = Tap(given["iface"])
        state.create()
        schedule = Schedule(given["windows"], given["learn_seconds"])
        site = calibrate_live(detector, tap, calibration_policy(schedule, given["vetted"], home))
    install(state, site, local_operator())
    facts = (site.flows, site.age / 60, len(site.inventory), len(site.habits), detector.backend, state.database)
    log.info("Calibrated on %d flows from %.0f minutes: %d devices and %d habits; backend: %s. Saved in %s", *facts)


@click.command()
@options("read", "output")
def flows(read: tuple[Path, ...], output: Path | None) -> None:
    """Write the flow records of files as CSV."""
    if not read:
        raise click.UsageError("Give --read FILE.")
    from edge_agent.capture.files import stream_flows
    from edge_agent.flows.csv import FLOWS_HEADER, flow_rows

    batches = started(stream_flows(read))
    with open_output(output, read) as out:
        out.write(FLOWS_HEADER)
        for batch in batches:
            out.write(flow_rows(batch))


@click.command()
def demo() -> None:
    """Calibrate and detect on a small packaged capture. Needs neither root nor a broker."""
    from edge_agent.capture.files import stream_traffic
    from edge_agent.engine import Engine, Policy
    from edge_agent.incidents.alerts import Origin
    from edge_agent.inference.backends import load_detector
    from edge_agent.offline import analysed, calibrated

    detector = load_detector(PACKAGED_MODEL)
    site = calibrated(detector, stream_traffic(DEMO / "normal.pcap.gz"))
    log.info("Calibrated on %d normal flows of a small plant: MQTT, Modbus and DNS.", site.flows)
    log.info("Now reading more of its traffic, with a port scan, a forged flood and a write to a controller in it.")
    incidents: dict[str, str] = {}
    traffic = stream_traffic([DEMO / "attacks.pcap.gz", DEMO / "write.pcap.gz"])
    for step in analysed(Engine(detector, Policy(Origin("demo")), site), traffic):
        if not sys.stdout.isatty():  # a person gets the sentences below, and a pipe the events
            print_events(step.events)
        incidents |= {each["incident"]["id"]: each["alert"]["signature"] for each in step.events if "incident" in each}
    log.info("Found %d incidents:", len(incidents))
    for sentence in incidents.values():
        log.info("  %s", sentence)


@click.command()
@options("read", "output", *MODEL, *POLICY)
def report(**given: Any) -> None:
    """Write one HTML page about a file (--read) or about the state folder."""
    from edge_agent.views.sources import file_report, state_report

    state = StateFolder(given["state"])
    if given["read"]:
        page = file_report(given["read"], engine_of(given, policy_of(given)))
    else:
        page = state_report(state, given["false_alerts_per_day"])
    with open_output(given["output"], given["read"]) as out:
        out.write(page.encode(errors="replace"))
