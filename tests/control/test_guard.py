"""Replays, with the clock and the ledger against the guard."""

import secrets
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from edge_agent.control import guard, verbs
from edge_agent.control.guard import Guard, RefusalError
from edge_agent.control.keys import OperatorKey, generate, load_signing_key, public_line
from edge_agent.control.messages import Command, signed
from edge_agent.errors import UserError

KEY, NOON = Ed25519PrivateKey.generate(), 1_800_000_000.0


def guard_at(folder, now):
    clock = SimpleNamespace(now=now, time=lambda: clock.now, monotonic=lambda: clock.now)
    return Guard("a", [OperatorKey.parse(public_line(KEY, "alice"))], folder / "ledger", clock), clock


def command(issued, request=None):
    return Command(secrets.token_hex(16), "a", "alice", issued, issued + 600, request or verbs.Relearn())


def refusal(one, given):
    with pytest.raises(RefusalError) as caught:
        one.admit(given if isinstance(given, bytes) else signed(given, KEY), False)
    return caught.value


def test_no_clock_revives_a_command_that_has_left_the_ledger(tmp_path, monkeypatch):
    monkeypatch.setattr(guard, "REMEMBERED_COMMANDS", 3)
    first, commands = guard_at(tmp_path, NOON)[0], [command(NOON + second) for second in range(1, 9)]
    for each in commands:
        first.admit(signed(each, KEY), False)
    for now in (0.0, NOON - 30, NOON, NOON + 5, NOON + 1e6):
        assert all(refusal(guard_at(tmp_path, now)[0], each) for each in commands)


@pytest.mark.parametrize(("mishap", "issued"), [("flipped", NOON + 50), ("deleted", NOON + 1)])
def test_a_lost_ledger_allows_no_replay(tmp_path, mishap, issued):
    used, ledger = command(issued), tmp_path / "ledger"
    guard_at(tmp_path, NOON)[0].admit(signed(used, KEY), False)
    ledger.write_bytes(ledger.read_bytes()[:-1] + bytes([ledger.read_bytes()[-1] ^ 1]))
    if mishap == "deleted":
        ledger.unlink()
    restarted, _ = guard_at(tmp_path, NOON + 5)
    assert "replayed" in str(refusal(restarted, used))
    fresh = command(NOON + 5)
    assert restarted.admit(signed(replace(fresh, challenge=refusal(restarted, fresh).challenge), KEY), False)


def test_a_clock_set_back_doesnt_revive_a_command_that_was_held_back(tmp_path):
    one, clock = guard_at(tmp_path, NOON)
    clock.now = NOON + 5000
    one.admit(signed(command(clock.now), KEY), False)
    assert "expired" in str(refusal(guard_at(tmp_path, NOON + 200)[0], command(NOON + 100)))


def test_a_challenge_serves_one_command_in_one_process_for_a_minute(tmp_path):
    (one, clock), early = guard_at(tmp_path, 0.0), command(NOON)
    again = replace(early, challenge=refusal(one, early).challenge)
    assert refusal(one, replace(command(NOON), challenge=again.challenge))
    assert refusal(guard_at(tmp_path, 0.0)[0], again)
    clock.now = guard.CHALLENGE_SECONDS
    assert not refusal(one, again).challenge


def test_every_altered_byte_and_every_unknown_verb_is_refused(tmp_path):
    (one, clock), payload = guard_at(tmp_path, NOON - 100), signed(command(NOON), KEY)
    clock.now = NOON
    for at in range(len(payload)):
        assert "unsigned" in str(refusal(one, payload[:at] + bytes([payload[at] ^ 0x20]) + payload[at + 1 :]))
    for request in ({"verb": "shell"}, {"verb": "relearn", "path": "/"}, verbs.Mute("all", 1e12, "for ever")):
        assert "unknown" in str(refusal(one, command(NOON, request)))
    assert one.admit(payload, False)[1].name == "alice"


def test_nothing_runs_unless_it_is_on_record(tmp_path):
    one, clock = guard_at(tmp_path / "missing", NOON - 100)
    clock.now = NOON
    assert "unrecorded" in str(refusal(one, command(NOON)))


def test_a_key_is_private_never_overwritten_and_never_shown(tmp_path):
    line = generate(path := tmp_path / "key", "alice")
    assert path.stat().st_mode & 0o777 == 0o600 and OperatorKey.parse(line).key == load_signing_key(path).public_key()
    with pytest.raises(UserError, match="exists"):
        generate(path, "alice")
    with pytest.raises(UserError) as caught:
        OperatorKey.parse(path.read_text())
    assert path.read_text().split("\n")[1] not in str(caught.value)
