"""What the build-time commands have in common."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from edge_agent.errors import UserError

PATH = click.Path(path_type=Path)


def option(flag: str, *names: str, **settings: Any) -> Any:
    """An option that is also a CDA_ADN_* variable."""
    variable = "CDA_ADN_" + flag.removeprefix("--").upper().replace("-", "_")
    return click.option(flag, *names, **{"envvar": variable, "show_envvar": True, **settings})


@contextmanager
def reporting() -> Iterator[None]:
    """Logs go to standard error, and bad input or a missing extra ends in one line. Also a decorator."""
    logging.basicConfig(format="%(message)s")
    for package in ("edge_agent", "train", "export"):
        logging.getLogger(package).setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    try:
        yield
    except UserError as error:
        raise click.ClickException(str(error)) from error
    except ModuleNotFoundError as error:
        raise click.ClickException(f"{error.name} is not installed; pip install 'cda-adn[train]'") from error
    except OSError as error:
        raise click.ClickException(f"{error}; check the path, its permissions and the free space") from error
