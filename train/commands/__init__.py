"""The `edge-train` command."""

import click

from train.commands.shared import run
from train.commands.stages import adapt, fit
from train.commands.studies import compare, evaluate, select_features


@click.group(
    commands=[fit, adapt, evaluate, compare, select_features], context_settings={"help_option_names": ["-h", "--help"]}
)
def train() -> None:
    """Train, adapt and evaluate CDA-ADN models."""


def main() -> None:
    run(train)
