"""The `edge-export` command."""

import logging
from pathlib import Path

import click

from edge_agent.errors import UserError
from train.commands.shared import PATH, option, run

log = logging.getLogger(__name__)


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("model", metavar="[CHECKPOINT|BUNDLE]", type=PATH, required=False)
@option("--output", type=click.Path(file_okay=False, path_type=Path), required=True, help="Bundle folder to write.")
@option("--trt", is_flag=True, help="Add a TensorRT engine for this machine's GPU.")
@option("--profile", type=PATH, metavar="STATE_DIR", help="Write an adapted checkpoint's site profile here.")
def export(model: Path | None, output: Path, trt: bool, profile: Path | None) -> None:
    """Write a bundle that edge-agent can run, from a checkpoint, another bundle or the shipped model."""
    from edge_agent.files import PACKAGED_MODEL
    from edge_agent.inference.bundle import Bundle
    from edge_agent.site.folder import StateFolder
    from export.engine import with_engine

    if trt and output.resolve().is_relative_to(PACKAGED_MODEL.parent.resolve()):
        raise UserError("an engine doesn't belong in the installed package; give --output a folder outside it")
    if model and not model.exists():
        raise UserError(f"{model} doesn't exist; give a checkpoint or a bundle's folder")
    if model is None or model.is_dir():
        if profile:
            raise UserError("a bundle has no target site; give --profile a checkpoint from edge-train adapt --target")
        bundle = Bundle.load(model or PACKAGED_MODEL)
    else:
        from export.checkpoints import bundle_of, profile_of
        from train.checkpoint import Checkpoint

        checkpoint = Checkpoint.load(model)
        bundle = bundle_of(checkpoint)
        if profile:
            site = profile_of(checkpoint, bundle)
    (with_engine(bundle) if trt else bundle).save(output)
    log.info("wrote %s", output)
    if profile:
        from edge_agent.control.decide import install, local_operator

        state = StateFolder(profile)
        install(state, site, local_operator())
        log.info("wrote %s", state.database)


def main() -> None:
    run(export)
