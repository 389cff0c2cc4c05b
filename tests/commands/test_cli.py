import csv
import io
import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from edge_agent.commands.options import _OPTIONS
from edge_agent.site.folder import StateFolder, stamp
from tests.broker import Mosquitto, Subscriber, wait_for
from tests.commands.cli import EDGE_AGENT, edge, error_of, events_in, subjects
from tests.live.simulation import ATTACKS, NORMAL

ROOT = Path(__file__).parents[2]
ATTACKED = ["192.168.77.50", "192.168.77.10"]
HOSTILE = "<img src=x>\x1b[2J\n"


def rows(text):
    return list(csv.reader(io.StringIO(text)))[1:]


def test_calibrate_then_read_beside_a_live_agent(tmp_path):
    state, scores = StateFolder(tmp_path / "state"), tmp_path / "scores.csv"
    edge("--state", state.path, "calibrate", "--read", NORMAL)
    with state.owned(), ATTACKS.open("rb") as capture:
        before = {path: stamp(path) for path in (state.path, *state.path.rglob("*"))}
        alerts = events_in(edge("--read", "-", "--state", state.path, "--scores", scores, stdin=capture).stdout)
        assert {path: stamp(path) for path in (state.path, *state.path.rglob("*"))} == before
    assert subjects(alerts) == ATTACKED
    scored, flows = rows(scores.read_text()), rows(edge("flows", "--read", ATTACKS).stdout)
    assert [row[:7] for row in scored] == [row[:7] for row in flows]
    assert {row[8] for row in scored} == {"", *(alert["incident"]["id"] for alert in alerts)}


def test_without_a_profile_it_calibrates_in_memory(tmp_path):
    assert "calibrated in memory" in edge("--read", NORMAL, "--state", tmp_path / "none").stderr
    assert not (tmp_path / "none").exists()


def test_a_profile_of_another_graph_is_refitted(state, other_bundle):
    done = edge("--read", ATTACKS, "--state", state, "--model", other_bundle)
    assert "refitting" in done.stderr
    assert subjects(events_in(done.stdout)) == ATTACKED


@pytest.mark.broker
def test_a_gateways_config_serves_for_files_and_mutes(state, tmp_path):
    config = tmp_path / "agent.toml"
    with Mosquitto(tmp_path) as broker, Subscriber(broker) as subscriber:
        config.write_text(
            f'iface = "none0"\nstate = "{state}"\nsensor = "from-file"\nmqtt = "{broker.url}"\n'
            '[[mute]]\ndevice = "192.168.77.50"\npeer = "192.168.77.0/24"\n'
        )
        assert events_in(edge("--config", config, "--read", ATTACKS).stdout)[0]["host"] == "from-file"
        done = edge("--config", config, "--read", ATTACKS, "--mqtt", broker.url, env={"CDA_ADN_SENSOR": "from-env"})
        wait_for(lambda: subscriber.events() == events_in(done.stdout))
    assert subjects(subscriber.events()) == ATTACKED[1:]
    assert {message.topic for message in subscriber.messages} == {"cda-adn/from-env/alerts"}


def test_the_command_line_beats_the_environment_which_beats_the_file(tmp_path):
    def chosen(*arguments, **env):
        return re.search(r"folder /none/(\w+)", error_of(edge(*arguments, status=1, env=env)))[1]

    config = tmp_path / "agent.toml"
    config.write_text('state = "/none/file"')
    assert chosen("--config", config, "status") == chosen("status", CDA_ADN_CONFIG=str(config)) == "file"
    assert chosen("--config", config, "status", CDA_ADN_CONFIG="/none/other.toml") == "file"
    assert chosen("status", "--config", config, CDA_ADN_STATE="/none/env") == "env"
    assert chosen("--state", "/none/before", "status", "--config", config, CDA_ADN_STATE="/none/env") == "before"
    assert chosen("--state", "/none/before", "status", "--state", "/none/after") == "after"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('ifase = "eth0"', "did you mean iface?"),
        ('mqtt_password = "hunter2"', "did you mean mqtt_password_file?"),
        ('mqtt = "mqtt://gw:hunter2@host', "is not TOML"),
        ('"\\u001b[2J" = 1', r"\x1b[2J"),
        ("state = [1]", "must be one"),
        ('state = "a\\u0000"', "no NUL"),
        ("windows = -1", "--windows"),
        ("false_alerts_per_day = nan", "not a number"),
        ('sensor = "a/#\\n"', "cannot be used in a topic"),
        ("mute = [{prot = 6}]", "mute rule"),
        ("x = " + "[" * 5000, "is not TOML"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_config_file(tmp_path, text, words):
    (tmp_path / "agent.toml").write_text(text)
    command = [*EDGE_AGENT, "--config", tmp_path / "agent.toml", "--read", NORMAL]
    line = error_of(subprocess.run(command, capture_output=True, text=True))
    assert words in line
    assert line.isprintable() and "hunter2" not in line


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([], 2, "either --iface NAME or --read FILE"),
        (["mqtt://gw:hunter2@host"], 2, "gw:***@host"),
        (["--read", "missing.pcap"], 1, "No such file"),
        (["calibrate", "--read", NORMAL, "missing.pcap"], 1, "No such file"),
        (["--read", __file__], 1, "is not a capture"),
        (["--read", NORMAL, "--model", "."], 1, "model bundle"),
        (["flows", "--read", NORMAL, "--output", "no/flows.csv"], 1, "no/flows.csv"),
        (["flows", "--read", NORMAL, "--output", "/dev/full"], 1, "No space left"),
        (["accept", "abc"], 1, "holds no incident"),
        (["restore", "profile"], 1, "no previous profile"),
        (["restore", "model"], 1, "no model was rolled out"),
        (["report"], 1, "no profile yet"),
    ],
)
def test_one_line_errors(tmp_path, arguments, status, words):
    assert words in error_of(edge(*arguments, status=status, cwd=tmp_path, env={"CDA_ADN_STATE": "state"}))
    assert not list(tmp_path.iterdir())


def test_a_reader_that_leaves_early_causes_no_noise():
    with subprocess.Popen([*EDGE_AGENT, "flows", "--read", ATTACKS], stdout=-1, stderr=-1, text=True) as process:
        assert process.stdout.readline().startswith("start,end,")
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 1)


def test_a_report_on_a_file_with_a_hostile_name(state, tmp_path):
    (tmp_path / HOSTILE).symlink_to(ATTACKS)
    page = edge("report", "--read", tmp_path / HOSTILE, "--state", state).stdout
    assert "ip.addr == 192.168.77.50" in page
    assert "&lt;img" in page and "<img" not in page and "\x1b" not in page


def test_status(state):
    path = state / "status.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"state": "watching", "interface": HOSTILE}))
    with StateFolder(state).owned():
        text = edge("status", "--state", state).stdout
    assert re.search(r"state +watching", text) and re.search(r"devices +\d", text) and "\x1b" not in text
    assert json.loads(edge("status", "--state", state, "--json").stdout)["state"] == "stopped"


@pytest.mark.parametrize("arguments", [["--help"], ["status"]])
def test_light_commands_import_nothing_heavy(state, arguments):
    command = [sys.executable, "-X", "importtime", "-m", "edge_agent", "--state", state, *arguments]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "click" in imported
    assert not {"numpy", "numba"} & set(imported)


def test_the_example_config_and_the_manual_cover_the_options(state, tmp_path):
    example = re.sub(r"(?m)^#(?=\S)", "", (ROOT / "configs/agent.toml").read_text())
    assert set(tomllib.loads(example)) == set(_OPTIONS) - {"read", "scores", "output", "json", "csv"}
    (tmp_path / "all.toml").write_text(example)
    edge("--config", tmp_path / "all.toml", "status", "--state", state)
    manual = (ROOT / "docs/agent.md").read_text()
    assert [name for name in _OPTIONS if f"`--{name.replace('_', '-')}" not in manual] == []


def test_root_leaves_the_service_its_files(state, other_bundle):
    try:
        subprocess.run(["chown", "-R", "12345", state], check=True, capture_output=True)
    except subprocess.CalledProcessError:
        pytest.skip("needs root")
    edge("rollout", other_bundle, "--force", "--state", state)
    edge("relearn", "--state", state)
    assert {path.stat().st_uid for path in state.rglob("*")} == {12345}
