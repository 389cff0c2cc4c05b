"""How a command meets the terminal: logs on standard error, and one line for whatever goes wrong."""

import logging
import os
import re
import sys

import click

from edge_agent.errors import UserError
from edge_agent.text import printable

_PACKAGES = ("edge_agent", "train", "export")


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("warning: " if record.levelno >= logging.WARNING else "") + printable(record.getMessage(), 2000)


def run(command: click.Command) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Plain())
    logging.basicConfig(handlers=[handler])
    for package in _PACKAGES:
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        command.main(standalone_mode=False)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.ClickException as error:
        _fail(f"{error.format_message()} See --help.", 2)
    except UserError as error:
        _fail(str(error))
    except BrokenPipeError:  # the reader has seen enough, as with `| head`; click does the same
        os._exit(1)
    except OSError as error:
        _fail(f"{error.filename or 'output'}: {error.strerror or error}; check the path, permissions and free space")
    except click.Abort:
        sys.exit(130)


def _fail(message: str, status: int = 1) -> None:
    message = re.sub(r"(://[^:/@\s]*:).*@", r"\1***@", message[:4000])  # a broker's URL in the wrong place
    print(f"error: {printable(message, 2000)}", file=sys.stderr)
    sys.exit(status)
