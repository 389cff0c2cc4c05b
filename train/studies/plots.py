"""Plots of several detectors' outcomes on one data set. Needs no display."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn import metrics

from edge_agent.files import replacing
from train.studies.metrics import Outcome, confusion

_PANELS_ACROSS = 3


def roc(axes: Axes, outcome: Outcome, name: str) -> None:
    false_rate, true_rate, _ = metrics.roc_curve(outcome.attack, outcome.scores)
    axes.plot(false_rate, true_rate, label=name)
    axes.set(title="ROC", xlabel="False positive rate", ylabel="True positive rate")
    axes.legend(loc="lower right")


def precision_recall(axes: Axes, outcome: Outcome, name: str) -> None:
    precision, recall, _ = metrics.precision_recall_curve(outcome.attack, outcome.scores)
    axes.plot(recall, precision, label=name, drawstyle="steps-post")
    axes.set(title="Precision and recall", xlabel="Recall", ylabel="Precision")
    axes.legend(loc="lower left")


def score_histogram(axes: Axes, outcome: Outcome, name: str) -> None:
    # Errors and distances have long tails, which would leave every normal row in the first bar.
    logarithmic = outcome.scores.min() > 0 and outcome.scores.max() > 10 * np.median(outcome.scores)
    scores = np.log10(outcome.scores) if logarithmic else outcome.scores
    edges = np.histogram_bin_edges(scores, 50).tolist()
    for label, rows in (("Normal", ~outcome.attack), ("Attack", outcome.attack)):
        axes.hist(scores[rows], edges, alpha=0.6, label=label)
    axes.set(title=name, xlabel="log10 of the score" if logarithmic else "Score", ylabel="Count")
    axes.legend()


def confusion_matrix(axes: Axes, outcome: Outcome, name: str) -> None:
    display = metrics.ConfusionMatrixDisplay(confusion(outcome), display_labels=["Normal", "Attack"])
    display.plot(ax=axes, cmap="Blues", colorbar=False, values_format="d")
    axes.set_title(name)


def save(figure: Figure, path: Path) -> None:
    with replacing(path) as file:
        figure.savefig(file, format="png")


@matplotlib.rc_context({"text.parse_math": False})  # names come from the user
def write_plots(outcomes: Mapping[str, Outcome], folder: Path) -> None:
    """The curves share one pair of axes; the histograms and confusion matrices get a panel for each name."""
    folder.mkdir(parents=True, exist_ok=True)
    for file_name, draw in (("roc.png", roc), ("precision-recall.png", precision_recall)):
        figure = Figure((7, 5), layout="constrained")
        axes = figure.add_subplot()
        for name, outcome in outcomes.items():
            if outcome.attack.any() and not outcome.attack.all():
                draw(axes, outcome, name)
        save(figure, folder / file_name)
    across, down = min(len(outcomes), _PANELS_ACROSS), -(-len(outcomes) // _PANELS_ACROSS)
    for file_name, draw in (("scores.png", score_histogram), ("confusion.png", confusion_matrix)):
        figure = Figure((4 * across, 3.2 * down), layout="constrained")
        for panel, (name, outcome) in enumerate(outcomes.items(), 1):
            draw(figure.add_subplot(down, across, panel), outcome, name)
        save(figure, folder / file_name)
