"""What the machine may do to the `edge-agent` process. These tests know the command and its documented output only."""

import json
import os
import shutil
import signal
import socket
import stat
import sys
from pathlib import Path

import pytest

from edge_agent.files import DEMO, PACKAGED_MODEL
from tests.broker import wait_for
from tests.commands.cli import edge, events_in, openings
from tests.live.test_service import Running, broker_on, send_udp, start, subscribe
from tests.testbed import unavailable
from tests.testbed.network import Network

pytestmark = [pytest.mark.live, pytest.mark.skipif(bool(unavailable()), reason=unavailable())]

NO_BROKER = "mqtt://127.0.0.1:1883"  # in the sensor's namespace, where nothing listens
SERVICE_USER = 4321
METRICS_PORT = 23236


@pytest.fixture
def net():
    with Network({"broker": 10, "camera": 50, "laptop": 66, "nas": 67}) as net:
        yield net


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibrated")
    assert edge("calibrate", "--read", DEMO / "normal.pcap.gz", "--state", folder).returncode == 0
    return folder


@pytest.fixture
def state(calibrated, tmp_path):
    return shutil.copytree(calibrated, tmp_path / "state")


def scan(net, agent):
    send_udp(net, "camera", net.address("broker"), 50)
    agent.until(lambda: openings(agent.events))


def in_own_mounts(script, *arguments):
    """A prefix that runs `script` first. It finds its arguments from $0 on, and must shift all but $0 away."""
    return ("unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', *arguments)


def owners_and_modes(folder):
    """Of all but links. A file may be replaced meanwhile."""
    found = {}
    for path in folder.rglob("*"):
        if not path.is_symlink() and not path.name.endswith(".partial"):
            facts = path.stat()
            found[str(path.relative_to(folder))] = facts.st_uid, stat.filemode(facts.st_mode)[1:]
    return found


def assert_private(folder, owner):
    found = owners_and_modes(folder)
    assert found == {name: (owner, "rwx------" if (folder / name).is_dir() else "rw-------") for name in found}


def test_a_run_as_root_leaves_only_private_files_of_the_folders_owner(net, state):
    state.chmod(0o755)
    for path in (state, *state.rglob("*")):
        os.chown(path, SERVICE_USER, SERVICE_USER)
    assert edge("rollout", PACKAGED_MODEL, "--force", "--state", state).returncode == 0
    agent = start(net, state, mqtt=NO_BROKER, prefix=("sh", "-c", 'umask 0; exec "$@"', "sh"))
    scan(net, agent)
    agent.process.kill()  # which leaves SQLite's side files too
    agent.process.wait()
    assert "outbox.db-wal" in owners_and_modes(state)
    assert_private(state, SERVICE_USER)

    for path in state.rglob("*"):  # as an earlier release left them
        if not path.is_symlink():
            os.chown(path, 0, 0)
            path.chmod(0o755 if path.is_dir() else 0o644)
    start(net, state, mqtt=NO_BROKER).stop()
    assert_private(state, SERVICE_USER)
    assert json.loads(edge("status", "--json", "--state", state).stdout)["mqtt"]["queued"]


def test_what_is_not_the_agents_keeps_its_mode_and_owner(state, tmp_path):
    os.chown(state, SERVICE_USER, SERVICE_USER)
    others = [state / "notes.txt", tmp_path / "elsewhere"]
    for path in others:
        path.touch()
        path.chmod(0o644)
    (state / "outbox.db.damaged").symlink_to(others[1])
    assert edge("rollout", PACKAGED_MODEL, "--force", "--state", state).returncode == 0
    assert [(path.stat().st_uid, stat.S_IMODE(path.stat().st_mode)) for path in others] == [(0, 0o644)] * 2


def test_a_taken_metrics_port_stops_nothing_and_sighup_reads_the_config_again(net, state, tmp_path):
    config, log = tmp_path / "agent.toml", tmp_path / "eve.json"
    config.write_text('mute = "all"')
    hold = f"import socket, time; s = socket.create_server(('127.0.0.1', {METRICS_PORT})); print('up'); time.sleep(600)"
    other = Running(net, "sensor", sys.executable, "-uISc", hold)
    other.until(lambda: other.out)
    agent = start(net, state, "--metrics", METRICS_PORT, "--config", config)
    other.process.kill()
    for text, kind in (("mute = [", "update_refused"), (f'eve = "{log}"\nwindows = 7', "restart_needed")):
        config.write_text(text)
        agent.process.send_signal(signal.SIGHUP)
        agent.until(lambda kind=kind: kind in agent.health)
    scan(net, agent)
    [alert] = [event for event in events_in(log.read_text()) if event["event_type"] == "alert"]
    assert alert["alert"]["signature"].startswith("CDA-ADN ")
    assert socket.inet_aton(alert["src_ip"]) in (state / "evidence" / f"{alert['incident']['id']}.pcap").read_bytes()
    url = f"http://127.0.0.1:{METRICS_PORT}/metrics"
    scrape = f"import urllib.request as r; print(r.build_opener(r.ProxyHandler({{}})).open('{url}').read())"
    wait_for(lambda: "cda_adn_info" in net.run("sensor", sys.executable, "-ISc", scrape, check=False).stdout)
    agent.stop()
    assert agent.health == ["metrics_unavailable", "update_refused", "restart_needed"]


def test_a_card_that_is_down_at_the_start_is_waited_for(net, state):
    net.run("sensor", "ip", "link", "set", "br0", "down")
    agent = start(net, state)
    agent.until(lambda: agent.health == ["blind"])
    assert "is down" in agent.log
    net.run("sensor", "ip", "link", "set", "br0", "up")
    agent.until(lambda: agent.health[-1] == "recovered")
    scan(net, agent)
    agent.stop()


def test_a_restart_on_a_read_only_disk_detects_and_loses_no_queued_alert(net, state, tmp_path):
    before = start(net, state, mqtt=NO_BROKER)
    scan(net, before)
    before.stop()
    # The state, the compiled code and the package itself, as when the root file system has turned read-only.
    cache = next(filter(None, map(os.environ.get, ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME"))), "~/.cache")
    folders = (state, Path(cache).expanduser(), DEMO.parent)
    freeze = 'for f in "$0" "$1" "$2"; do mount --bind "$f" "$f"; mount -o remount,bind,ro "$f"; done; shift 2'
    with broker_on(net, "broker", tmp_path, host="0.0.0.0") as broker:
        subscriber, url = subscribe(net, broker.port), f"mqtt://{net.address('broker')}:{broker.port}"
        agent = start(net, state, mqtt=url, prefix=in_own_mounts(freeze, *folders))
        send_udp(net, "laptop", net.address("nas"), 50)
        agent.until(lambda: openings(agent.events) and openings(agent.events)[0] in subscriber.events)
        assert set(agent.health) == {"disk_error", "queue_not_stored"}
        assert "compiling" not in agent.log
        net.run("sensor", "nsenter", "-m", "-t", agent.process.pid, "mount", "-o", "remount,bind,rw", state)
        agent.until(lambda: "on disk again" in agent.log and openings(before.events)[0] in subscriber.events)
        agent.stop()
    assert "queue_damaged" not in agent.health


def test_a_first_start_on_a_read_only_disk_runs(net, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    agent = start(net, disk / "state", mqtt=NO_BROKER, prefix=in_own_mounts('mount -t tmpfs -o ro none "$0"', disk))
    agent.until(lambda: set(agent.health) == {"disk_error", "queue_not_stored"})
    agent.stop()
