import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from edge_agent.errors import UserError
from edge_agent.features.catalog import deviations_in
from edge_agent.flows.record import address_text
from export.checkpoints import bundle_of
from tests.evaluation.labelled import ATTACKS, NORMAL, scanned, write_scanned
from tests.train.small import TINY, polling, trained, write_table
from train.adapt import adapt
from train.checkpoint import Checkpoint
from train.commands import train
from train.evaluation import compare
from train.evaluation.ours import load_model
from train.evaluation.traffic import read_traffic
from train.inputs import read_inputs
from train.studies.config import load_study

CONFIGS = Path(__file__).parents[2] / "configs"
SMALL = "--window 16 --windows 40"
STUDY = """
study = "flows"
seeds = [0]
source = ["source.csv"]
datasets.Plant = { path = "target.csv", window = 16, windows = 40 }
datasets.Early = { like = "Plant", take = "first", methods = ["Near"] }

[methods]
Trees = { kind = "boosted-trees", imagined_sites = 40 }
Near = { kind = "neighbours", with_source = true }
Headless = { kind = "cda-adn", config = "tiny.toml", stage_two = true, settings.adapt.heads = "none" }
Full = { like = "Headless", settings.adapt.heads = "both" }
"""
TINY_FILE = """
device = "cpu"
imagined_sites = 2
hidden = 8
latent = 4
fit.epochs = 1
adapt = { epochs = 1, updates = 2, batch = 8, imagined_sites = 1 }
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CDA_ADN_DATA", raising=False)  # which is also --data
    write_scanned(tmp_path / "target.csv")
    write_table(tmp_path / "source.csv", polling(seed=1))
    (tmp_path / "tiny.toml").write_text(TINY_FILE)
    (tmp_path / "study.toml").write_text(STUDY)


def edge_train(line):
    train.main(line.split(), standalone_mode=False)


def results():
    return {(one["dataset"], one["method"]): one for one in json.loads(Path("out/results.json").read_text())["results"]}


def test_evaluate_the_shipped_model(capsys):
    edge_train(f"evaluate target.csv --output out --seeds 2 {SMALL}")
    report = capsys.readouterr().out
    assert "## target, per flow" in report
    first_table = [line for line in report.splitlines() if line.startswith("|")][:3]
    assert "False alerts a day" in first_table[0] and first_table[2].endswith("| 0.0 | none | scan |")
    window = results()["target, per window", "CDA-ADN"]
    assert len(window["runs"]) == 2 and window["metrics"]["auc_roc"]["mean"] > 0.95
    assert window["recall"]["scan"]["mean"] > 0.9
    plots = {path.stem for path in Path("out/plots").rglob("*.png")}
    assert plots == {"roc", "precision-recall", "scores", "confusion", "latents"}


def test_stage_two_can_start_from_a_bundle():
    bundle_of(trained()).save(Path("bundle"))
    study = compare.FlowStudy(datasets={"A": {"path": "target.csv"}}, methods={"B": {"kind": "cda-adn"}})
    method = compare.CdaAdn(model=Path("bundle"), stage_two=True)
    start = compare.Bench(study, Path("out"), Path(), Path()).start(method, read_traffic(Path("target.csv")))
    assert start.config.hidden == TINY.hidden


def test_evaluate_adapts_a_checkpoint():
    trained().save(Path("model.pt"))
    edge_train(f"evaluate target.csv --output out --model model.pt --source source.csv --seeds 1 {SMALL}")
    assert results()["target, per window", "CDA-ADN"]["metrics"]["auc_roc"]["mean"] > 0.9


def test_heads_that_saw_test_rows_are_set_aside():
    untuned = TINY.changed({"adapt.heads": "none"})
    for target, is_used in (("target.csv", False), ("source.csv", True)):
        adapt(trained(), [], list(read_inputs([target]).values()), untuned).save(Path("site.pt"))
        assert (load_model(Path("site.pt"), read_traffic(Path("target.csv"))).target is not None) == is_used


def test_compare_shares_stage_one_and_resumes(monkeypatch):
    monkeypatch.setattr("train.studies.results.write_plots", lambda *_: None)
    edge_train("compare study.toml --output out")
    first = results()
    methods = [method for dataset, method in first if dataset.endswith("flow")]
    assert methods == ["Trees", "Near", "Headless", "Full", "Near"]
    assert first["Plant, per flow", "Trees"]["runs"][0]["notes"]["caught"] == ["scan"]
    assert len(list(Path("out/cells").glob("stage-one-*"))) == 1

    monkeypatch.setattr(compare, "judge", None)
    edge_train("compare study.toml --output out")
    assert results() == first
    Path("tiny.toml").write_text(TINY_FILE.replace("updates = 2", "updates = 3"))
    with pytest.raises(TypeError, match="not callable"):  # a changed training config is no finished cell
        edge_train("compare study.toml --output out")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('like = "Headless"', 'like = "Full"', "isn't above it"),
        ('["Near"]', '["Far"]', "'Far'"),
        ('heads = "both"', 'head = "both"', "adapt.head"),
        ('source = ["source.csv"]', "", "list its files"),
    ],
)
def test_mistakes_are_named_before_any_run(old, new, message):
    Path("study.toml").write_text(STUDY.replace(old, new))
    with pytest.raises(UserError, match=message):
        edge_train("compare study.toml --output out")
    assert not Path("out").exists()


def test_compare_runs_an_outlier_study():
    outlier = np.arange(400) >= 350
    np.savez("rows.npz", X=np.random.default_rng(0).normal(size=(400, 3)) + 9 * outlier[:, None], y=outlier)
    Path("study.toml").write_text(
        'study="outliers"\nseeds=[0]\ndatasets.A.path="rows.npz"\nmethods.B.kind="neighbours"'
    )
    edge_train("compare study.toml --output out")
    assert results()["A", "B"]["metrics"]["auc_roc"]["mean"] == 1


@pytest.mark.parametrize("name", ["ton-iot", "sites", "ablations", "ablations-paper", "published"])
def test_shipped_configs_are_valid(name):
    study = load_study(CONFIGS / f"compare-{name}.toml", {"flows": compare.FlowStudy})
    bench = compare.Bench(study, Path("out"), Path(), CONFIGS)
    traffic = read_traffic(Path("target.csv"))
    assert all(bench.start(method, traffic) for method in study.methods.values() if method.kind == "cda-adn")


def test_the_published_pair_on_generated_rows(monkeypatch):
    monkeypatch.setattr("train.studies.results.write_plots", lambda *_: None)
    flows = pd.DataFrame(scanned())
    flows["time"] = pd.to_datetime(flows["start"], unit="s").dt.strftime("%Y-%m-%d %H:%M:%S")
    flows["label"], flows["took"] = np.repeat(["Benign", "Scan"], [NORMAL, ATTACKS]), 1
    for end in ("src", "dest"):
        flows[f"{end}_ip"] = [address_text(0, lo) for lo in flows[f"{end}_lo"]]
    columns = "time,src_ip,dest_ip,src_port,dest_port,proto,took,src_packets,dest_packets,src_bytes,dest_bytes,label"
    wustl = "StartTime,SrcAddr,DstAddr,Sport,Dport,Proto,Dur,SrcPkts,DstPkts,SrcBytes,DstBytes,Traffic"
    aci = (
        "Timestamp,Src IP,Dst IP,Src Port,Dst Port,Protocol,Flow Duration,Total Fwd Packet,Total Bwd packets,"
        "Total Length of Fwd Packet,Total Length of Bwd Packet,Label"
    )
    study = load_study(CONFIGS / "compare-published.toml", {"flows": compare.FlowStudy})
    target, method = study.datasets["ACI-IoT-2023"], study.methods["CDA-ADN as published"]
    for path, header in ((study.source[0], wustl), (target.path, aci)):
        path.parent.mkdir(parents=True)
        flows.to_csv(path, columns=columns.split(","), header=header.split(","), index=False)
    brief = {"hidden": 8, "latent": 4, "fit.epochs": 1, "adapt": {"epochs": 1, "updates": 1, "batch": 2}}
    methods = {"Paper": method.model_copy(update={"settings": brief})}
    study = study.model_copy(update={"seeds": (0,), "datasets": {"ACI": target}, "methods": methods})
    compare.run(study, Path("out"), folder=CONFIGS)
    assert results()["ACI, per window", "Paper"]["metrics"]["auc_roc"]["mean"] > 0.9


@pytest.mark.parametrize("context", ["--context", "--no-context"])
def test_fit_accepts_the_selected_features(context):
    edge_train(f"select-features target.csv --output chosen.toml --patience 1 {context} {SMALL}")
    edge_train("fit source.csv --config chosen.toml --imagined-sites 2 --epochs 1 --output small.pt")
    layout = Checkpoint.load(Path("small.pt")).layout
    assert 0 < len(deviations_in(layout.features)) < 4
    assert bool(layout.context) == (context == "--context")
