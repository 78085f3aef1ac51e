import json
import os
import re
import shutil
import subprocess
import sys

import click
import numpy as np
import pandas as pd
import pytest
import trees
from sklearn.metrics import f1_score

from mer_core import DualBranch, open_dataset
from mer_core.lab.cli import main

TINY = ("--method", "dual-branch", "--set", "size=16", "--epochs", 1)


def test_the_demo_is_read_by_the_real_readers(mer, tmp_path):
    mer("demo", tmp_path, "--subjects", 2)
    found = json.loads(mer("check", tmp_path, "--json").stdout)
    assert (found["clips"], found["subjects"], found["synthetic"]) == (42, 6, True)
    assert found["classes"] == {"negative": 18, "positive": 12, "surprise": 12}
    assert "not empty" in mer("demo", tmp_path, status=2).stderr


def test_check_compares_with_the_published_counts_and_lists_every_finding(mer, tmp_path):
    shutil.rmtree(trees.casme2(tmp_path) / "Cropped/sub03")
    (tmp_path / "Cropped/sub01/EP03_02/reg_img13.jpg").unlink()
    text = mer("check", tmp_path, status=2).stdout
    assert "published: 145 clips of 24 subjects (88 negative, 32 positive, 25 surprise); here 4 clips" in text
    assert "STOP  casme2/03/EP01_2" in text and "note  casme2/01/EP03_02" in text
    findings = json.loads(mer("check", tmp_path, "--json", "--exclude", "casme2/03/EP01_2").stdout)[
        "findings"
    ]
    assert [finding["fatal"] for finding in findings] == [False, False]


def test_the_contact_sheet_shows_every_crop(mer, tmp_path):
    table = trees.table(tmp_path)
    mer("check", table, "--contact-sheet", tmp_path / "crops.html", "--box", "take1-0=0,0,16,20")
    assert (tmp_path / "crops.html").read_text(encoding="utf-8").count("data:image/jpeg") == 6


def test_evaluate_writes_predictions_and_their_scores(mer, demo, tmp_path, empty_store):
    command = ("evaluate", demo / "smic", *TINY, "--seeds", 2, "--out", tmp_path / "run")
    assert re.search(
        r"To train: 12 folds, in about \d+ min, .* GB of disk", mer(*command, "--dry-run").stdout
    )
    assert not (empty_store / "folds").exists() and not (tmp_path / "run").exists()
    assert (
        "Synthetic demo in SMIC-HS layout: percent of 42 held-out clips in 3 classes" in mer(*command).stdout
    )
    results = pd.read_csv(tmp_path / "run/predictions.csv")
    record = json.loads((tmp_path / "run/metrics.json").read_text())
    uf1 = [f1_score(rows["label"], rows["predicted"], average="macro") for _, rows in results.groupby("seed")]
    assert (record["clips"], record["synthetic"], record["uf1"]) == (42, True, pytest.approx(np.mean(uf1)))
    assert set(results["dataset"]) == {"smic"} and results["synthetic"].all()
    assert "12 folds, 0 to train" in mer(*command).stdout


def test_an_oracle_is_marked_and_comes_with_its_control(mer, demo, tmp_path):
    options = ("--method", "madfn", "--params", "smoke", "--set", "units=annotated")
    text = mer("evaluate", demo / "casme2", *options, "--out", tmp_path).stdout
    assert "madfn (oracle) " in text and "au-only (oracle) " in text
    record = json.loads((tmp_path / "metrics.json").read_text())
    assert record["oracle"] and record["control"]["method"] == "au-only"
    assert "needs annotated action units" in mer("evaluate", demo / "smic", *options, status=2).stderr


def test_a_label_is_never_a_formula(mer, tmp_path):
    mer("evaluate", trees.table(tmp_path, labels=("=1+1", "-1")), *TINY, "--out", tmp_path / "run")
    assert {row[4] for row in trees.read_rows(tmp_path / "run/predictions.csv")[1:]} == {"'=1+1", "-1"}


def test_exported_inputs_are_the_ones_trained_on_and_read_back(mer, tmp_path):
    root = trees.casme2(tmp_path / "data")
    trees.smic(root / "smic")
    mer("inputs", root, "--out", tmp_path / "out", "--set", "size=16")
    dataset, crops, arrays = (
        open_dataset(path) for path in (root, tmp_path / "out/clips.csv", tmp_path / "out/inputs.npz")
    )
    for clip, crop, array in zip(dataset, crops, arrays, strict=True):
        assert (clip.id, clip.label) == (crop.id, crop.label) == (array.id, array.label)
        assert (crop.fps, crop.annotated_apex(), crop.units) == (clip.fps, clip.apex_position(), clip.units)
        np.testing.assert_array_equal(crop.frames(16), clip.frames(16))
        np.testing.assert_array_equal(array.precomputed, DualBranch(size=16).inputs(clip))
    assert pd.read_csv(tmp_path / "out/folds.csv")["fold"].tolist() == [0, 0, 1, 1, 2, 3, 3, 4]
    assert (
        pd.read_csv(tmp_path / "out/clips.csv")["apex_is"].tolist() == ["annotated"] * 5 + ["estimated"] * 3
    )
    assert (
        "needs a dataset with frames" in mer("evaluate", tmp_path / "out/inputs.npz", *TINY, status=2).stderr
    )


def test_madfns_export_holds_its_images_and_units(mer, tmp_path):
    mer(
        "inputs",
        trees.table(tmp_path / "data"),
        "--method",
        "madfn",
        "--params",
        "smoke",
        "--out",
        tmp_path / "out",
    )
    with np.load(tmp_path / "out/inputs.npz") as arrays:
        assert (arrays["x"].shape, arrays["units"].shape) == ((6, 3, 16, 16), (6, 30))


@pytest.mark.slow
def test_an_exported_demo_stays_marked_as_synthetic(mer, tmp_path):
    mer("demo", tmp_path / "demo", "--subjects", 2)
    mer("inputs", tmp_path / "demo", "--out", tmp_path / "out", "--set", "size=16")
    for name in ("clips.csv", "inputs.npz"):
        dataset = open_dataset(tmp_path / "out" / name)
        assert all(clip.generated for clip in dataset) and len(dataset.subjects) == 6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("check nowhere", "nowhere does not exist"),
        ("check data --protocol mecg", "did you mean 'megc'"),
        ("check data --protocol gone.yaml", "gone.yaml"),
        ("check data --box 1,2,3,4", "CLIP=X,Y,W,H"),
        ("evaluate data --method dualbranch", "did you mean 'dual-branch'"),
        ("evaluate data --method dual-branch --seeds 0", "seeds: input should be greater than 0"),
        ("evaluate data --method dual-branch --out data/run", "never written to"),
        ("evaluate data --method dual-branch --device cuda:99", "cannot use the device"),
        ("inputs data --out data/export", "never written to"),
        ("report --params qiuck", "did you mean 'quick'"),
        ("report --set epohcs=3", "did you mean 'epochs'"),
        ("evaluate data --method flow-svm --hold-out SUBJECT --seeds 0", "seeds: input should be"),
        ("compare a.csv --latex --csv", "not both"),
        ("compare a.csv --label tab:a", "--paper-table"),
        ("spot data --method mine.py:Net", "give its --model"),
        ("spot data --cropped --box 0,0,9,9", "not both"),
        ("spot data --csv events --eaf events", "a file of their own"),
        ("report gradcam", "did you mean 'grad-cam'"),
    ],
)
def test_a_mistake_is_one_message_and_status_2(mer, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    trees.casme2(tmp_path / "data")
    assert message in mer(*arguments.split(), status=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


@pytest.mark.parametrize(
    ("arguments", "own_file"),
    [
        ("check data --contact-sheet out/page.html", "page.html"),
        ("evaluate data --method flow-svm --out out", "predictions.csv"),
        ("evaluate data --method flow-svm --out out", "metrics.json"),
        ("train data --method flow-svm --out out/model", "model"),
        ("inputs data --out out", "folds.csv"),
        ("init out", "my_method.py"),
        ("demo out", "notes.txt"),
        ("report complexity --params smoke --out out", "index.html"),
        ("report complexity --params smoke --out out", "08-complexity.html"),
        ("report complexity --params smoke --out out/report --zip", "report.zip"),
        ("spot data/take1-0 --fps 30 --cropped --csv out/events.csv", "events.csv"),
        ("spot data/take1-0 --fps 30 --cropped --eaf out/events.eaf", "events.eaf"),
        ("magnify data/take1-0 --fps 30 --alpha 5 --out out/video.mp4", "video.mp4"),
    ],
)
def test_no_command_replaces_a_file_that_it_did_not_write(mer, tmp_path, monkeypatch, arguments, own_file):
    monkeypatch.chdir(tmp_path)
    trees.table(tmp_path / "data")
    (tmp_path / "out").mkdir()
    (file := tmp_path / "out" / own_file).write_text("mine")
    mer(*arguments.split(), status=2)
    assert file.read_text() == "mine"


@pytest.mark.parametrize("value", ["nan", "inf", "-inf"])
def test_every_numeric_option_refuses_what_is_no_number(mer, value):
    options = [
        (name, option.opts[0])
        for name, command in main.commands.items()
        for option in command.params
        if isinstance(option.type, click.types.FloatParamType | click.types.IntParamType)
    ]
    assert ("magnify", "--alpha") in options
    for name, option in options:
        assert f"Invalid value for '{option}'" in mer(name, f"{option}={value}", status=2).stderr


def test_redirected_output_is_utf_8_whatever_the_code_page(tmp_path):
    command = [sys.executable, "-c", "from mer_core.lab.cli import main; main()", "check"]
    table, environment = (
        trees.table(tmp_path, labels=("高兴", "b")),
        os.environ | {"PYTHONIOENCODING": "cp1252"},
    )
    assert "高兴" in subprocess.check_output([*command, table], env=environment).decode()


def test_a_dry_run_downloads_nothing(mer, tmp_path, monkeypatch):
    def offline(*_, **__):
        raise OSError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    options = ("--method", "madfn", "--set", "backbone=Ti/16", "--set", "size=32", "--workers", 0)
    assert (
        "3 folds and 3 pre-trainings" in mer("evaluate", trees.table(tmp_path), *options, "--dry-run").stdout
    )
    assert (
        "cannot download timm/" in mer("evaluate", tmp_path, *options[:3], "backbone=S/16", status=2).stderr
    )
