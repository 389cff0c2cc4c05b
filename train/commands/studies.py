"""`edge-train evaluate`, `compare` and `select-features`."""

import logging
from pathlib import Path
from typing import Any

import click

from train.commands.shared import PATH, option

_COUNT = click.IntRange(min=1)
_report = option("--output", type=click.Path(file_okay=False, path_type=Path), required=True, help="Report folder.")
_config = option(
    "--config", "file", type=PATH, envvar="CDA_ADN_TRAIN_CONFIG", help="Training config, for its [columns] table."
)
_window = option("--window", type=_COUNT, default=128, show_default=True, help="Flows in a window.")
_windows = option("--windows", type=_COUNT, default=100, show_default=True, help="K, the windows to calibrate on.")
_take = option(
    "--take",
    type=click.Choice(["spread", "first"]),
    default="spread",
    show_default=True,
    help="Which of the normal windows calibrate.",
)
_blank = option("--blank-addresses", is_flag=True, help="Hide all addresses, in case they give the label away.")


@click.command()
@click.argument("traffic", type=PATH)
@_report
@option("--model", type=PATH, help="Checkpoint or bundle; the shipped model by default.")
@option("--source", type=PATH, multiple=True, help="The model's training inputs: adapt it as `adapt` does.")
@_window
@_windows
@_take
@_blank
@option("--vetted", is_flag=True, help="Take all calibration flows for normal, and trim none that look like attacks.")
@option("--seeds", type=_COUNT, default=5, show_default=True, help="Runs to average.")
@_config
def evaluate(
    traffic: Path,
    output: Path,
    model: Path | None,
    source: list[Path],
    vetted: bool,
    seeds: int,
    file: Path | None,
    **protocol: Any,
) -> None:
    """Measure a model on labelled traffic: a flow table, a capture with a truth file, or a folder of captures."""
    from train.config import load_config
    from train.evaluation.compare import CdaAdn, FlowStudy, Target
    from train.evaluation.evaluate import evaluate

    study = FlowStudy(
        seeds=tuple(range(seeds)),
        source=tuple(source),
        datasets={
            traffic.resolve().name.split(".")[0]: Target(path=traffic, columns=load_config(file).columns, **protocol)
        },
        methods={"CDA-ADN": CdaAdn(model=model, stage_two=bool(source), vetted=vetted)},
    )
    click.echo(evaluate(study, output))


@click.command()
@click.argument("config", type=PATH)
@option("--data", type=PATH, default=".", help="Folder that the config's data paths start from.")
@_report
def compare(config: Path, data: Path, output: Path) -> None:
    """Run a study from a file like configs/compare-*.toml. Repeat the command to resume."""
    from train.evaluation import compare as flows
    from train.studies import outliers, supervised
    from train.studies.config import Settings, load_study

    for module in ("fit", "adapt", "progress"):  # each epoch of each cell would bury the progress bar
        logging.getLogger(f"train.{module}").setLevel(logging.WARNING)
    kinds: dict[str, type[Settings]] = {
        "flows": flows.FlowStudy,
        "outliers": outliers.OutlierStudy,
        "supervised": supervised.SupervisedStudy,
    }
    match study := load_study(config, kinds):
        case flows.FlowStudy():
            click.echo(flows.run(study, output, data, config.parent))
        case outliers.OutlierStudy():
            click.echo(outliers.run(study, output, data))
        case supervised.SupervisedStudy():
            click.echo(supervised.run(study, output, data))


@click.command("select-features")
@click.argument("traffic", nargs=-1, required=True, type=PATH)
@option("--output", type=click.Path(dir_okay=False, path_type=Path), help="TOML file to write; else standard output.")
@option("--context/--no-context", default=True, help="Keep the features that only condition the network.")
@option(
    "--patience", type=_COUNT, default=5, show_default=True, help="Unhelpful features in a row that end the search."
)
@option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="Seed of every random choice.")
@_window
@_windows
@_take
@_blank
@_config
def select_features(
    traffic: list[Path],
    output: Path | None,
    context: bool,
    patience: int,
    seed: int,
    blank_addresses: bool,
    file: Path | None,
    **protocol: Any,
) -> None:
    """Choose features on the validation windows of labelled traffic, as a config for `fit`."""
    from edge_agent.files import replacing
    from train.config import load_config
    from train.evaluation.features import as_config, select_flow_features
    from train.evaluation.traffic import Protocol, read_traffic, split

    columns, settings = load_config(file).columns, Protocol(judge_on="validation", **protocol)
    splits = [split(read_traffic(path, columns, blank_addresses), settings, seed) for path in traffic]
    text = as_config(select_flow_features(splits, seed, patience), context)
    if output:
        with replacing(output) as out:
            out.write(text.encode())
    else:
        click.echo(text, nl=False)
