"""The supervised study: what classifiers reach when they are given attack labels."""

from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from edge_agent.errors import UserError
from train.studies.classifiers import Name, make_classifier, margins
from train.studies.config import Seeds, Settings, Share
from train.studies.datasets import Dataset, Kind, read_dataset
from train.studies.metrics import Outcome, measure
from train.studies.results import Cell, Outcomes, fingerprint, markdown_table, run_cells, write_report
from train.studies.selection import require_both_classes, select_features


class SupervisedTable(Settings):
    kind: Kind
    files: str  # a path, which may have wildcards in its last part
    classifiers: tuple[Name, ...] = get_args(Name)
    select_for: tuple[Name, ...] = ()  # classifiers to run again on selected features
    keep_leaks: bool = False  # keep the leaking columns and the duplicate rows
    scale: bool = True
    published: dict[str, tuple[float, float]] = Field(default_factory=dict)  # accuracy and F1 in percent, by method


class SupervisedStudy(Settings):
    study: Literal["supervised"] = "supervised"
    seeds: Seeds = (0, 1, 2, 3, 4)
    test_share: Share = 0.2
    max_train_rows: int = Field(default=20_000, ge=100)
    epochs: PositiveInt = 8  # of the two networks
    patience: PositiveInt = 5  # of feature selection
    datasets: dict[str, SupervisedTable] = Field(min_length=1)


def encode(features: pd.DataFrame, train: np.ndarray, scale: bool) -> np.ndarray:
    """One number per column, so that selection picks whole columns. A category becomes its rank by frequency."""
    columns = []
    for _, column in features.items():
        if pd.api.types.is_numeric_dtype(column):
            columns.append(column.to_numpy(float))
        else:
            commonest = column.iloc[train].value_counts().index
            columns.append(commonest.get_indexer(column) % (len(commonest) + 1))  # the unseen come last
    matrix = np.column_stack(columns).astype(float)
    if not scale:
        return matrix
    matrix = np.sign(matrix) * np.log1p(np.abs(matrix))
    return StandardScaler().fit(matrix[train]).transform(matrix)


def _trial(dataset: Dataset, scale: bool, name: Name, select: bool, config: SupervisedStudy, seed: int) -> Outcome:
    attack, names = dataset.attack, list(dataset.features)
    train, test = train_test_split(
        np.arange(len(attack)), test_size=config.test_share, stratify=attack, random_state=seed
    )
    train = train[: config.max_train_rows]
    require_both_classes(attack[train], "training")
    matrix = encode(dataset.features, train, scale)
    classifier = make_classifier(name, config.epochs, seed)
    notes: dict[str, Any] = {
        "rows_read": dataset.rows_read, "rows_used": len(attack), "attacks": int(attack.sum()),
        "features": len(names), "train_rows": len(train), "test_rows": len(test),
    }  # fmt: skip
    if select:
        selection = select_features(
            matrix[train], names, attack[train], classifier, seed=seed, patience=config.patience
        )
        matrix = matrix[:, [names.index(feature) for feature in selection.selected]]
        notes |= vars(selection)
    scores = margins(classifier.fit(matrix[train], attack[train]), matrix[test])
    return Outcome(attack[test], scores, scores > 0, dataset.classes[test], notes)


def _beside_published(outcomes: Outcomes, config: SupervisedStudy) -> str:
    rows = []
    for (dataset, method), seeds in outcomes.items():
        accuracy, f1 = 100 * pd.DataFrame(map(measure, seeds.values()))[["accuracy", "f1"]].mean()
        published = " / ".join(f"{figure:g}" for figure in config.datasets[dataset].published.get(method, ()))
        notes = [outcome.notes for outcome in seeds.values()]
        features = np.mean([len(run["selected"]) if "selected" in run else run["features"] for run in notes])
        sizes = [f"{notes[0][size]:,}" for size in ("rows_read", "rows_used", "train_rows", "test_rows")]
        rows.append([dataset, method, f"{accuracy:.2f} / {f1:.2f}", published, f"{features:.3g}", *sizes])
    header = ["Data", "Method", "Accuracy / F1, %", "Published", "Features", "Rows", "Used", "Trained on", "Tested on"]
    return "## Beside the published figures\n\n" + markdown_table(header, rows)


def run(config: SupervisedStudy, output: Path, data: Path = Path()) -> str:
    """Writes the report under `output` and returns its Markdown. The config's paths are relative to `data`."""
    protocol = config.model_dump(exclude={"seeds", "datasets"})
    cells = []
    for title, table in config.datasets.items():
        pattern = data / table.files
        if not (paths := sorted(pattern.parent.glob(pattern.name))):
            raise UserError(f"no file matches {pattern}; check the data folder and the config")
        dataset = read_dataset(table.kind, paths, table.keep_leaks)
        require_both_classes(dataset.attack, repr(title))
        content = fingerprint(pd.util.hash_pandas_object(dataset.features).to_numpy(), dataset.attack, dataset.classes)
        for select, names in ((False, table.classifiers), (True, table.select_for)):
            for name in names:
                method, settings = name + " + selection" * select, [protocol, content, table.scale]
                trial = partial(_trial, dataset, table.scale, name, select, config)
                cells += [Cell(title, method, seed, settings, partial(trial, seed)) for seed in config.seeds]
    outcomes = run_cells(cells, output)
    return write_report(outcomes, output, config.model_dump(mode="json"), _beside_published(outcomes, config))
