"""Files of each released format, written once from the synthetic demo and never again. Each must open."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from mer_core import UserError, load_model, load_params
from mer_core.lab.report.contents import Contents
from mer_core.lab.run import store

SAMPLES = Path(__file__).parent / "samples"


def swaying_stripes():
    t, y, x = np.ogrid[:20, :64, :64]
    sway = np.sin(np.pi * t / 19) * y / 64
    return np.rint(128 + 50 * np.sin((x + sway) / 3) + 50 * np.cos(y / 4 + sway * x / 200)).astype(np.uint8)


@pytest.mark.parametrize("file", sorted(SAMPLES.glob("models*/*.mer")), ids=lambda file: file.stem)
def test_a_model_gives_the_probabilities_that_it_gave_when_written(file):
    expected = json.loads(file.with_name("probabilities.json").read_bytes())[file.stem]
    model, written = load_model(file), int(file.parent.name.partition("-")[2] or 1)
    method = file.stem.partition("+")[0]
    assert (model.card.format, model.card.method, model.card.synthetic) == (written, method, True)
    assert model.predict(swaying_stripes(), fps=100, cropped=True) == pytest.approx(expected, abs=2e-3)


def test_a_later_format_is_refused_by_name(tmp_path):
    weights, notes = store.read_weights(SAMPLES / "models/au-only.mer")
    card = json.dumps(json.loads(notes["mer"]) | {"format": 4})
    (tmp_path / "new.mer").write_bytes(store.weights_as_bytes(weights, mer=card))
    with pytest.raises(UserError, match="format 4, from a later mer-core"):
        load_model(tmp_path / "new.mer")


def test_stored_folds_open_with_or_without_a_checksum(empty_store, mer):
    shutil.copytree(SAMPLES / "store", empty_store)
    files = list(empty_store.glob("folds/*"))
    assert {"checksum" in json.loads(file.read_bytes()) for file in files} == {False, True}
    for file in files:
        record = store.load_record("folds", file.stem)
        assert np.shape(record["probabilities"]) == (len(record["clips"]), len(record["classes"]))
    assert "folds au-only" in mer("cache").stdout


def test_a_run_compares_to_its_own_metrics(mer):
    metrics = json.loads((SAMPLES / "run/metrics.json").read_bytes())
    assert metrics["format"] == 1
    assert f" {100 * metrics['uf1']:.1f} (" in mer("compare", SAMPLES / "run").stdout


def test_params_keep_their_meaning():
    params = load_params(SAMPLES / "params.yaml")
    assert (params.dual_branch.size, params.madfn.backbone, params.baselines.off_apexnet.epochs) == (
        32,
        "micro",
        5,
    )


def test_a_report_folder_keeps_its_pages(tmp_path):
    key = json.loads(Path(shutil.copy(SAMPLES / "contents.json", tmp_path)).read_bytes())["key"]
    Contents(tmp_path, key, "", synthetic=True, lacks=list).expect([])
    assert 'href="08-complexity.html"' in (tmp_path / "index.html").read_text(encoding="utf-8")
