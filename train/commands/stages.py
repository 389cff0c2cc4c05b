"""`edge-train fit` and `edge-train adapt`."""

import logging
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edge_agent.errors import UserError
from edge_agent.files import PACKAGED_MODEL
from train.commands.shared import PATH, option

if TYPE_CHECKING:
    from train.checkpoint import Checkpoint

log = logging.getLogger(__name__)

_output = option(
    "--output", type=click.Path(dir_okay=False, path_type=Path), required=True, help="Checkpoint to write."
)
# The agent's own file is CDA_ADN_CONFIG, and its keys would be errors here.
_config = option(
    "--config", "file", type=PATH, envvar="CDA_ADN_TRAIN_CONFIG", help="TOML file like configs/train.toml."
)
_seed = option("--seed", type=int, help="Seed of every random choice.")
_device = option("--device", type=click.Choice(["auto", "cpu", "cuda"]), help="auto takes CUDA if it's there.")
_epochs = option("--epochs", type=int, help="Most epochs; training stops sooner if validation stalls.")


@click.command()
@click.argument("inputs", nargs=-1, required=True, type=PATH)
@_output
@_config
@_seed
@_device
@_epochs
@option("--imagined-sites", type=int, help="Sites to build from the traffic; 0 trains on it as given.")
@option("--resume", is_flag=True, help="Carry on after the last finished epoch of an interrupted run.")
def fit(inputs: list[Path], output: Path, file: Path | None, epochs: int | None, resume: bool, **flags: Any) -> None:
    """Train a network on normal traffic: captures, Zeek logs, flow tables or folders of them."""
    from train.config import load_config
    from train.fit import fit
    from train.hardware import process_group, rank
    from train.inputs import read_inputs

    config = load_config(file).changed({"fit.epochs": epochs, **flags}, "the options")
    _check_writable(output)
    state = Path(f"{output}.resume")
    with process_group(config.device):
        if rank() > 0:
            logging.disable(logging.WARNING)  # the first process speaks for all
        checkpoint = fit(list(read_inputs(inputs, config.columns).values()), config, state, resume)
        if rank() == 0:
            _save(checkpoint, output)
            state.unlink(missing_ok=True)


class _ListOptions(click.Command):
    """Lets --source and --target take several paths each, as a shell's wildcards give them."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spread: list[str] = []
        for word in args:
            if not word.startswith("-") and spread[-2:-1] in (["--source"], ["--target"]):
                spread.append(spread[-2])
            spread.append(word)
        return super().parse_args(ctx, spread)


@click.command(cls=_ListOptions)
@click.argument("checkpoint", metavar="[CHECKPOINT|BUNDLE]", type=PATH, default=PACKAGED_MODEL)
@option("--source", type=PATH, multiple=True, help="The model's training inputs, if you have them.")
@option("--target", type=PATH, multiple=True, help="Mostly normal traffic of the new site.")
@_output
@option("--windows", type=int, help="K, the target windows to use.")
@_config
@_seed
@_device
@_epochs
def adapt(
    checkpoint: Path, source: list[Path], target: list[Path], output: Path, file: Path | None, **flags: Any
) -> None:
    """Tune the heads of a model, by default the shipped one, to a target site. The rest stays as it is.

    Without --target, each folder of source files is a domain, and the result becomes the model's own heads.
    """
    from train.adapt import adapt, pretrain_heads
    from train.checkpoint import Checkpoint
    from train.config import load_config
    from train.inputs import by_folder, read_inputs

    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise UserError("adapt runs in one process; start it without torchrun")
    if not source and not target:
        raise UserError("there is no traffic to adapt to; give your site's as --target")
    parent = Checkpoint.load(checkpoint)
    flags |= {f"adapt.{name}": flags.pop(name) for name in ("windows", "epochs")}
    config = load_config(file, parent.config.changed({"device": "auto"})).changed(flags, "the options")
    _check_writable(output)
    sources = read_inputs(source, config.columns)
    if source and not sources:
        raise UserError("the source has no normal flows; give other inputs, or leave out --source")
    if target:
        targets = read_inputs(target, config.columns)
        _save(adapt(parent, list(sources.values()), list(targets.values()), config), output)
    else:
        _save(pretrain_heads(parent, by_folder(sources), config), output)


def _check_writable(output: Path) -> None:
    """Before the training, not after it."""
    output.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=output.parent).close()


def _save(checkpoint: Checkpoint, output: Path) -> None:
    from train.progress import write_curves

    checkpoint.save(output)
    if checkpoint.history:
        write_curves(checkpoint.history, output)
    log.info("wrote %s", output)
