import json
import os
import subprocess
import sys

import numpy as np
import pytest

from edge_agent.control.decide import stored
from edge_agent.errors import UserError
from edge_agent.inference.bundle import Bundle
from edge_agent.site.folder import StateFolder
from tests.train.small import polling, weights_of, write_table
from train.checkpoint import Checkpoint
from train.commands import train
from train.config import load_config
from train.fit import fit
from train.inputs import read_inputs

SMALL = "hidden = 12\nlatent = 6\ndevice = 'cpu'\n[adapt]\nupdates = 3\nimagined_sites = 2\n"


def python(*arguments):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=600,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def edge_train(line):
    train.main(line.split(), standalone_mode=False)


def test_from_tables_to_an_alert(tmp_path, monkeypatch):
    """The sequence in docs/training.md."""
    from export.command import export

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CDA_ADN_SEED", "5")
    (tmp_path / "small.toml").write_text(SMALL)
    write_table(tmp_path / "source.csv", polling(), attacks=20)
    site = polling(seed=1, size=200)
    write_table(tmp_path / "monday.csv", site[:300])
    write_table(tmp_path / "tuesday.csv", site[300:])
    edge_train("fit source.csv --output model.pt --config small.toml --imagined-sites 8 --epochs 8")
    edge_train(
        "adapt model.pt --source source.csv --target monday.csv tuesday.csv --output site.pt --windows 40 --epochs 2"
    )
    export.main(["site.pt", "--output", "bundle", "--profile", "state"], standalone_mode=False)

    adapted = Checkpoint.load(tmp_path / "site.pt")
    assert (adapted.config.seed, adapted.config.adapt.windows, len(adapted.target.seen)) == (5, 40, 600)
    for heads in (stored(StateFolder(tmp_path / "state")).profile.site.heads, Bundle.load(tmp_path / "bundle").heads):
        assert all(map(np.array_equal, heads, adapted.target.heads, strict=True))
    assert (tmp_path / "site.pt.losses.csv").read_text().count("\n") == 3
    assert (tmp_path / "model.pt.losses.png").exists() and not (tmp_path / "model.pt.resume").exists()

    fields = "ts id.orig_h id.orig_p id.resp_h id.resp_p proto duration conn_state"
    fields += " orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes"
    scan = [f"{1.8e9 + port / 10} 10.0.0.11 40000 10.0.0.12 {port} tcp - S0 1 60 0 0" for port in range(1, 300)]
    (tmp_path / "conn.log").write_text("\n".join([f"#fields {fields}", *scan, ""]).replace(" ", "\t"))
    alerts = python("-m", "edge_agent", "--read", "conn.log", "--model", "bundle", "--state", "state").splitlines()
    assert {json.loads(alert)["src_ip"] for alert in alerts} == {"10.0.0.11"}


def test_the_shipped_model_adapts_with_nothing_but_the_sites_traffic(tmp_path, monkeypatch):
    from export.command import export

    monkeypatch.chdir(tmp_path)
    (tmp_path / "brief.toml").write_text("adapt = { epochs = 1, updates = 3, imagined_sites = 2 }")
    write_table(tmp_path / "site.csv", polling())
    with pytest.raises(UserError, match="as --target"):
        edge_train("adapt --output site.pt")
    edge_train("adapt --target site.csv --output site.pt --config brief.toml")
    export.main(["site.pt", "--output", "bundle", "--profile", "state"], standalone_mode=False)

    site, shipped = stored(StateFolder(tmp_path / "state")).profile.site, Bundle.load()
    assert site.graph_hash == shipped.graph_hash  # so the agent needs no --model
    assert 0 < np.abs(site.heads.output_bias - shipped.heads.output_bias).max() < 0.1


def test_two_processes_train_as_one_does(tmp_path):
    """With a deterministic encoder, the mean of two half batches' gradients is the whole batch's."""
    table, file = write_table(tmp_path / "source.csv", polling()), tmp_path / "small.toml"
    file.write_text(f"scoring = 'published'\nimagined_sites = 0\nvariational = false\nfit.batch = 32\n{SMALL}")
    python(
        "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr", "127.0.0.1", "-m", "train", "fit", table, "--config", file, "--output", tmp_path / "model.pt",
    )  # fmt: skip
    shared, alone = Checkpoint.load(tmp_path / "model.pt"), fit(list(read_inputs([table]).values()), load_config(file))
    assert shared.history[-1]["validation"] == pytest.approx(alone.history[-1]["validation"], rel=1e-3)
    assert np.median(np.abs(weights_of(shared) - weights_of(alone))) < 1e-5
    # The training loss is the first process's own, so it shows that the batches were shared out.
    assert shared.history[0]["reconstruction"] != pytest.approx(alone.history[0]["reconstruction"], rel=1e-4)
