import socket
import subprocess
import sys

from tests.commands.cli import edge, error_of


def test_a_bad_address():
    assert "give --listen a port" in error_of(edge("desk", "--demo", "--listen", "http", status=1))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in error_of(edge("desk", "--demo", "--listen", taken.getsockname()[1], status=1))


def test_without_the_extra_there_is_a_remedy():
    program = "import sys; sys.modules['flask'] = None; from edge_agent.commands import main; main()"
    done = subprocess.run([sys.executable, "-c", program, "desk", "--demo"], capture_output=True, text=True)
    assert "pip install 'cda-adn[desk]'" in error_of(done)
