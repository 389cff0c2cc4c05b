import socket

from tests.desk.rig import refusal


def test_a_bad_address():
    assert "give --listen a port" in refusal("--demo", "--listen", "http")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in refusal("--demo", "--listen", taken.getsockname()[1])


def test_without_the_extra_there_is_a_remedy():
    assert "pip install 'cda-adn[desk]'" in refusal("--demo", prelude="import sys; sys.modules['flask'] = None; ")
