"""The outlier study: detectors learn from a numeric table's normal rows and are tested on the rest."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PositiveInt
from pyod.models.iforest import IForest
from pyod.models.knn import KNN
from pyod.models.lof import LOF
from pyod.models.ocsvm import OCSVM
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from edge_agent.errors import UserError
from train.studies.config import Seeds, Settings, Share
from train.studies.datasets import read_numeric
from train.studies.fcvae import FcVae, FcVaeSettings
from train.studies.metrics import Outcome
from train.studies.results import Cell, fingerprint, run_cells, write_report
from train.tables.mapping import NORMAL_LABELS

_FEWEST_NORMAL = 5  # in each part of the split


class PyodSettings(Settings):
    kind: Literal["neighbours", "local-outlier-factor", "isolation-forest", "one-class-svm"]
    neighbours: PositiveInt = 3
    components: PositiveInt | None = None  # score this many principal components and the length of what they leave


class NumericTable(Settings):
    path: Path
    label: str = "label"
    normal_labels: tuple[str, ...] = NORMAL_LABELS
    drop: tuple[str, ...] = ()
    decimal: Literal[".", ","] | None = None


class OutlierStudy(Settings):
    study: Literal["outliers"] = "outliers"
    seeds: Seeds = (0, 1, 2, 3, 4)
    train_share: Share = 0.8  # of the normal rows
    validation_share: Share = 0.25  # of the other normal rows, and of the outliers
    false_positive_rate: Share = 0.18
    judge_on: Literal["test", "validation"] = "test"
    datasets: dict[str, NumericTable] = Field(min_length=1)
    methods: dict[str, Annotated[FcVaeSettings | PyodSettings, Field(discriminator="kind")]] = Field(min_length=1)


def split(outlier: np.ndarray, config: OutlierStudy, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Training, validation and test rows.

    The validation rows are the same for every seed, so no choice made on them has seen a test row. They take the same
    share of both classes, which leaves the test with the published proportion of outliers.
    """
    fixed = np.random.default_rng(0)
    outliers, normal = fixed.permutation(np.flatnonzero(outlier)), fixed.permutation(np.flatnonzero(~outlier))
    training = int(config.train_share * len(normal))
    held_normal, normal = np.split(normal, [int(config.validation_share * (len(normal) - training))])
    held_outliers, outliers = np.split(outliers, [int(config.validation_share * len(outliers))])
    train, normal = np.split(np.random.default_rng(seed).permutation(normal), [training])
    if min(len(train), len(held_normal), len(normal)) < _FEWEST_NORMAL:
        raise UserError(f"{(~outlier).sum()} normal rows are too few to split; add rows, or check normal_labels")
    return train, np.r_[held_normal, held_outliers], np.r_[normal, outliers]


def _detector(method: FcVaeSettings | PyodSettings, seed: int) -> Any:
    if isinstance(method, FcVaeSettings):
        return FcVae(method, seed)
    return {
        "neighbours": partial(KNN, n_neighbors=method.neighbours, method="mean"),
        "local-outlier-factor": partial(LOF, n_neighbors=method.neighbours),
        "isolation-forest": partial(IForest, random_state=seed),
        "one-class-svm": OCSVM,
    }[method.kind]()


def _denoised(rows: np.ndarray, train: np.ndarray, components: int) -> np.ndarray:
    """Noise in the minor components blurs every distance. Their length alone still shows a row that is far off."""
    pca = PCA(components, svd_solver="full").fit(rows[train])
    kept = pca.transform(rows)
    return np.c_[kept, np.linalg.norm(rows - pca.inverse_transform(kept), axis=1)]


def _trial(
    matrix: np.ndarray, outlier: np.ndarray, method: FcVaeSettings | PyodSettings, config: OutlierStudy, seed: int
) -> Outcome:
    train, validation, test = split(outlier, config, seed)
    rows = StandardScaler().fit(matrix[train]).transform(matrix)
    if isinstance(method, PyodSettings):
        if method.neighbours >= len(train):
            raise UserError(f"{len(train)} training rows are too few for {method.neighbours} neighbours; ask for fewer")
        if method.components:
            rows = _denoised(rows, train, min(method.components, *rows[train].shape))
    detector = _detector(method, seed).fit(rows[train])
    held_out = detector.decision_function(rows[validation[~outlier[validation]]])
    threshold = float(np.quantile(held_out, 1 - config.false_positive_rate))
    judged = test if config.judge_on == "test" else validation
    scores = detector.decision_function(rows[judged])
    notes = {"threshold": threshold, "train_rows": len(train), "judged_rows": len(judged)}
    return Outcome(outlier[judged], scores, scores > threshold, notes=notes)


def run(config: OutlierStudy, output: Path, data: Path = Path()) -> str:
    """Writes the report under `output` and returns its Markdown. The config's paths are relative to `data`."""
    protocol = config.model_dump(exclude={"seeds", "datasets", "methods"})
    cells = []
    for name, table in config.datasets.items():
        matrix, outlier = read_numeric(data / table.path, table.label, table.drop, table.normal_labels, table.decimal)
        content = fingerprint(matrix, outlier)
        for title, method in config.methods.items():
            settings = [protocol, content, method.model_dump()]
            trial = partial(_trial, matrix, outlier, method, config)
            cells += [Cell(name, title, seed, settings, partial(trial, seed)) for seed in config.seeds]
    return write_report(run_cells(cells, output), output, config.model_dump(mode="json"))
