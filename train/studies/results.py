"""Runs a study's cells, keeps each finished one so that a run can resume, and writes the report."""

import hashlib
import json
import logging
import re
import zipfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from edge_agent.errors import UserError
from edge_agent.files import replacing
from train.studies.metrics import METRICS, Outcome, measure, recall_per_class, summarise
from train.studies.plots import write_plots

log = logging.getLogger(__name__)

FORMAT_VERSION = 1

Outcomes = dict[tuple[str, str], dict[int, Outcome]]  # by (dataset, method), then by seed


@dataclass(frozen=True)
class Cell:
    dataset: str
    method: str
    seed: int
    settings: Any  # everything else that the outcome depends on, as JSON; a change computes the cell again
    compute: Callable[[], Outcome]


def fingerprint(*arrays: np.ndarray) -> str:
    """For a cell's settings, so that other data under the same name isn't taken for done."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).tobytes())
    return digest.hexdigest()


@cache
def code_key() -> str:
    """Changes with the toolkit's source, so that a run that resumes after an upgrade doesn't mix two versions."""
    root = Path(__file__).parents[2]
    files = sorted(
        path for package in ("calibration", "edge_agent", "train") for path in (root / package).rglob("*.py")
    )
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def _file_name(text: str) -> str:
    return re.sub(r"\W+", "-", text.lower()).strip("-")[:80] or "unnamed"


def _outcome(cell: Cell, folder: Path) -> Outcome:
    key = json.dumps([code_key(), cell.dataset, cell.method, cell.seed, cell.settings], sort_keys=True, default=str)
    path = folder / f"{_file_name(f'{cell.dataset} {cell.method}')}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.npz"
    if path.exists():
        try:
            with path.open("rb") as stored, np.load(stored) as saved:
                notes = json.loads(saved["notes"].item())
                return Outcome(saved["attack"], saved["scores"], saved["flagged"], saved.get("classes"), notes)
        except ValueError, KeyError, EOFError, zipfile.BadZipFile:
            log.warning("%s is damaged; computing it again", path)
    outcome = cell.compute()
    if not np.isfinite(outcome.scores).all():
        raise UserError(f"{cell.method!r} gave scores that aren't finite on {cell.dataset!r}; change its settings")
    arrays = {name: value for name, value in vars(outcome).items() if value is not None}
    arrays.update(notes=json.dumps(outcome.notes), key=key)
    with replacing(path) as file:
        np.savez_compressed(file, **arrays)
    return outcome


def run_cells(cells: Sequence[Cell], output: Path) -> Outcomes:
    try:
        (output / "cells").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"can't write to {output}: {error.strerror}; choose another output folder") from error
    outcomes: Outcomes = {}
    with tqdm(cells, unit="run") as progress:
        for cell in progress:
            progress.set_postfix_str(f"{cell.dataset!r}, {cell.method!r}, seed {cell.seed}")
            outcomes.setdefault((cell.dataset, cell.method), {})[cell.seed] = _outcome(cell, output / "cells")
    return outcomes


def _plain(text: str) -> str:
    """Names come from configs and tables, and must stay text in Markdown and on a terminal."""
    return re.sub(r"([\\|<>\[\]*`])", r"\\\1", "".join(c if c.isprintable() else " " for c in text))


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [list(map(_plain, header)), ["---"] * len(header), *(list(map(_plain, row)) for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _figures(results: list[dict[str, Any]], part: str, columns: dict[str, str]) -> str:
    def text(figure: dict[str, float] | None) -> str:
        return f"{figure['mean']:.3f} ± {figure['deviation']:.3f}" if figure else "n/a"

    rows = ([result["method"], *(text(result[part].get(name)) for name in columns)] for result in results)
    return markdown_table(["Method", *columns.values()], rows)


def write_report(outcomes: Outcomes, output: Path, settings: Any = None, appendix: str = "", lead: str = "") -> str:
    """Writes results.md, results.json and each data set's plots, of its first seed. Returns the Markdown."""
    results: list[dict[str, Any]] = []
    for (dataset, method), seeds in outcomes.items():
        figures = [measure(outcome) for outcome in seeds.values()]
        runs = [
            {"seed": seed, "metrics": {k: v for k, v in measured.items() if np.isfinite(v)}, "notes": outcome.notes}
            for (seed, outcome), measured in zip(seeds.items(), figures, strict=True)
        ]
        recall = summarise([recall_per_class(outcome) for outcome in seeds.values()])
        results.append(
            {"dataset": dataset, "method": method, "metrics": summarise(figures), "recall": recall, "runs": runs}
        )

    sections = ["# Results\n\nMean ± deviation over seeds.\n", *filter(None, [lead])]
    for dataset in dict.fromkeys(dataset for dataset, _ in outcomes):
        own = [result for result in results if result["dataset"] == dataset]
        sections += [f"## {_plain(dataset)}\n", _figures(own, "metrics", METRICS)]
        if classes := sorted({name for result in own for name in result["recall"]}):
            sections += ["Recall per attack class:\n", _figures(own, "recall", {name: name for name in classes})]
        first = {method: next(iter(seeds.values())) for (name, method), seeds in outcomes.items() if name == dataset}
        write_plots(first, output / "plots" / _file_name(dataset))
    markdown = "\n".join([*sections, appendix] if appendix else sections)
    document = json.dumps({"format_version": FORMAT_VERSION, "settings": settings, "results": results}, indent=1)
    for name, content in (("results.md", markdown), ("results.json", document)):
        with replacing(output / name) as file:
            file.write(content.encode())
    return markdown
