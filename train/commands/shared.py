"""What the build-time commands have in common."""

import sys
from pathlib import Path
from typing import Any

import click

from edge_agent.commands import shell

PATH = click.Path(path_type=Path)


def option(flag: str, *names: str, **settings: Any) -> Any:
    """An option that is also a CDA_ADN_* variable."""
    variable = "CDA_ADN_" + flag.split("/")[0].removeprefix("--").upper().replace("-", "_")
    return click.option(flag, *names, **{"envvar": variable, "show_envvar": True, **settings})


def run(command: click.Command) -> None:
    """These commands are installed with the agent, but most of what they need is an extra."""
    try:
        shell.run(command)
    except ModuleNotFoundError as error:
        sys.exit(f"error: {error.name} is not installed; in a clone of cda-adn, run pip install '.[train]'")
