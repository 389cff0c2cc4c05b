"""`edge-agent`. The commands parse options and call the library, which they import late so that --help is instant."""

from edge_agent.commands import analyse, operate, query
from edge_agent.commands.desk import desk
from edge_agent.commands.operations import operations
from edge_agent.commands.shell import run
from edge_agent.startup import hurry

_ON_TRAFFIC = (analyse.calibrate, analyse.flows, operations, analyse.demo, analyse.report)
for _command in (*_ON_TRAFFIC, *query.COMMANDS, *operate.COMMANDS, desk):
    analyse.agent.add_command(_command)


def main() -> None:
    hurry()
    run(analyse.agent)
