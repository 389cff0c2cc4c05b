import traceback

import pytest

from edge_agent.delivery.broker import Broker
from edge_agent.errors import UserError

SECRET = "hunter2"


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("mqtt://broker", ("broker", 1883, None)),
        ("mqtts://gate%40way@broker/", ("broker", 8883, "gate@way")),
        ("mqtt://[2001:db8::1]:1884", ("2001:db8::1", 1884, None)),
    ],
)
def test_urls(url, expected):
    broker = Broker.parse(url)
    assert (broker.host, broker.port, broker.username) == expected


def test_password_sources_rank_and_stay_hidden(tmp_path):
    (tmp_path / "password").write_text(f"{SECRET} file\n")
    url = f"mqtt://user:{SECRET}%2Furl@broker"
    for options, expected in [
        ({}, f"{SECRET}/url"),
        ({"password": SECRET}, SECRET),
        ({"password": SECRET, "password_file": tmp_path / "password"}, f"{SECRET} file"),
    ]:
        broker = Broker.parse(url, **options)
        assert broker.password == expected.encode()
        assert SECRET not in f"{broker} {broker!r}"


@pytest.mark.parametrize(
    ("url", "options", "words"),
    [
        (f"http://user:{SECRET}@broker", {}, "not valid"),
        (f"user:{SECRET}@broker", {}, "not valid"),
        (f"mqtt://user:{SECRET}/x@broker", {}, "not valid"),
        (f"mqtt://user:12#{SECRET}@broker", {}, "not valid"),
        (f"mqtt://user:[{SECRET}@broker", {}, "not valid"),
        ("mqtt://broker:70000", {}, "not valid"),
        ("mqtt://a..b", {}, "not valid"),
        ("mqtt://broker", {"password": SECRET}, "user name"),
        ("mqtt://user@broker", {"password_file": SECRET}, "password file"),
        ("mqtt://broker", {"ca_file": __file__}, "not encrypted"),
        ("mqtts://broker", {"ca_file": __file__}, "CA file"),
        ("mqtts://broker", {"cert_file": __file__}, "client certificate"),
        ("mqtts://broker", {"key_file": __file__}, "without its certificate"),
    ],
)
def test_mistakes_are_named_without_the_password(url, options, words):
    with pytest.raises(UserError, match=words) as caught:
        Broker.parse(url, **options)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
