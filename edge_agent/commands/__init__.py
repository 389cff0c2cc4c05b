"""`edge-agent`. The commands parse options and call the library, which they import late so that --help is instant."""

import os

from edge_agent.commands import analyse, operate
from edge_agent.commands.shell import run

for _command in (analyse.calibrate, analyse.flows, analyse.demo, analyse.report, *operate.COMMANDS):
    analyse.agent.add_command(_command)


def main() -> None:
    # The matrices here are small: more threads would only spin, and take time to start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    run(analyse.agent)
