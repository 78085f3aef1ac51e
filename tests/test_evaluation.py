import json
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import trees
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import mer_core
from mer_core import DualBranch, UserError, evaluate, fold_models, load_params, open_dataset, scores
from mer_core.lab import planning
from mer_core.lab.run.execution import Execution
from mer_core.lab.run.scheduler import unfinished

TINY = DualBranch(size=16, epochs=2)


@pytest.fixture
def table(tmp_path):
    return trees.table(tmp_path / "data")


def folds_of(dataset, method=TINY, **options):
    return planning.plan_folds(method, dataset, [0], Execution(), **options)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.lists(st.tuples(st.sampled_from("abcd"), st.sampled_from("abcd")), min_size=1, max_size=40))
def test_scores_equal_scikit_learns(pairs):
    results = pd.DataFrame(pairs, columns=["label", "predicted"]).assign(seed=0)
    both = results["label"], results["predicted"]
    assert scores(results) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(*both),
            "uar": metrics.balanced_accuracy_score(*both),
            "uf1": metrics.f1_score(*both, labels=results["label"].unique(), average="macro"),
        }
    )


def test_scores_are_pooled_over_subjects_and_averaged_over_seeds():
    results = pd.DataFrame(
        {
            "subject": list("1122") * 2,
            "label": list("aabb") * 2,
            "predicted": list("aabbaaaa"),
            "seed": [0] * 4 + [1] * 4,
        }
    )
    assert scores(results) == pytest.approx({"accuracy": 0.75, "uar": 0.75, "uf1": (1 + 1 / 3) / 2})


def test_each_clip_is_predicted_once_per_seed_by_a_model_without_its_subject(table):
    dataset = open_dataset(table)
    for fold in folds_of(dataset):
        (person,) = {sample.clip.person for sample in fold.held_out}
        assert {sample.clip.person for sample in fold.training} == set(dataset.subjects) - {person}
    results = evaluate(TINY, dataset, seeds=2)
    assert list(results)[:8] == [
        "dataset",
        "subject",
        "clip",
        "seed",
        "label",
        "predicted",
        "p_happy",
        "p_sad",
    ]
    assert len(results) == len(results.drop_duplicates(["clip", "seed"])) == 12
    assert not np.allclose(results["p_sad"][:6], results["p_sad"][6:])


def test_nothing_about_the_held_out_subject_reaches_its_model(table, tmp_path, monkeypatch):
    def first_fold_weights(store_name):
        monkeypatch.setenv("MER_CACHE", str(tmp_path / store_name))
        return fold_models(TINY, open_dataset(table), ["clips/01"])[0].weights

    before = first_fold_weights("before")
    rows = trees.read_rows(table)
    trees.write_frames(table.parent / rows[1][0], trees.blotches("other frames", 8))
    rows[1][2] = "a class of its own"
    trees.write_sheet(table, [row for at, row in enumerate(rows) if at != 2])
    np.testing.assert_equal(first_fold_weights("after"), before)


def test_a_subject_with_one_class_or_none_makes_no_empty_fold(tmp_path):
    rows = [*trees.CASME2_ROWS, ["04", "EP01_01", "", 1, 5, 10, "", "4", "others"]]
    dataset = open_dataset(trees.casme2(tmp_path, rows))
    assert [len(fold.held_out) for fold in folds_of(dataset)] == [2, 2, 1]
    results = evaluate(TINY, dataset)
    assert results.query("subject == '02'")["p_surprise"].tolist() == [0, 0]  # only subject 02 has the class
    assert scores(results)["uar"] == pytest.approx(
        metrics.balanced_accuracy_score(results["label"], results["predicted"])
    )


def test_results_do_not_depend_on_workers_names_or_order(table, tmp_path, monkeypatch):
    monkeypatch.setenv("MER_CACHE", str(tmp_path / "one"))
    alone = evaluate(TINY, open_dataset(table), workers=1)
    monkeypatch.setenv("MER_CACHE", str(tmp_path / "two"))
    header, *rows = trees.read_rows(table)
    renamed = [[path, str(10 - int(subject)), *rest] for path, subject, *rest in reversed(rows)]
    together = evaluate(
        TINY, open_dataset(trees.write_sheet(table.with_name("b.csv"), [header, *renamed])), workers=2
    )
    assert together.sort_values("clip")["p_sad"].tolist() == alone["p_sad"].tolist()


def test_the_store_answers_only_the_same_question(table, tmp_path, empty_store):
    def to_train(path=table, method=TINY):
        return len(unfinished(folds_of(open_dataset(path), method)))

    evaluate(TINY, open_dataset(table))
    assert to_train() == to_train(shutil.copytree(table.parent, tmp_path / "moved")) == 0
    assert to_train(method=TINY.but(cbam=False)) == to_train(method=TINY.but(pair_threshold=0)) == 3
    rows = trees.read_rows(table)
    rows[1][2] = "happy"
    assert (
        to_train(trees.write_sheet(table.with_name("relabelled.csv"), rows)) == 2
    )  # not the fold that tests it
    trees.write_frames(table.parent / "take1-0", trees.blotches("retouched", 1), 4)
    assert to_train() == 3


@pytest.mark.parametrize("keep", [0, 0.5])
def test_damaged_entries_are_computed_again(table, empty_store, keep):
    expected = evaluate(TINY, open_dataset(table))
    for file in empty_store.glob("*/*"):
        file.write_bytes(file.read_bytes()[: int(keep * file.stat().st_size)])
    pd.testing.assert_frame_equal(evaluate(TINY, open_dataset(table)), expected)


def test_keys_follow_the_code_but_not_comments_or_plots(tmp_path):
    package = shutil.copytree(Path(mer_core.__file__).parent, tmp_path / "mer_core")
    program = (
        "from mer_core import DualBranch as D; from mer_core.lab.run import keys;"
        "print(keys.input_code_key(type(D().inputs)), keys.fit_code_key(D))"
    )

    def changed_by(file, addition, old="", new=""):
        def keys():
            return subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True).split()

        before = keys()
        (package / file).write_text(
            (package / file).read_text(encoding="utf-8").replace(old, new) + addition, encoding="utf-8"
        )
        return [a != b for a, b in zip(before, keys(), strict=True)]

    assert (
        changed_by("lab/fast/fused.py", "\n# a remark\n")
        == changed_by("lab/report/figures.py", "X = 1\n")
        == [False, False]
    )
    assert changed_by("lab/fast/fused.py", "X = 1\n") == [False, True]
    assert changed_by("lab/run/tasks.py", "X = 1\n") == [False, True]  # it assembles the training set
    assert changed_by("magnification.py", "X = 1\n") == [True, False]  # a fit's key holds its inputs' content
    assert changed_by("lab/data/footage.py", "", "holds no numbered images", "is empty") == [False, False]
    edit = "import mer_core; open('mer_core/training.py', 'a').write('X = 1');" + program
    assert (
        b"edited after it was imported"
        in subprocess.run([sys.executable, "-c", edit], cwd=tmp_path, capture_output=True).stderr
    )


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_run_leaves_no_worker_and_resumes(table, empty_store, how):
    command = [
        sys.executable,
        "-c",
        "from mer_core.lab.cli import main; main()",
        "evaluate",
        table,
        "--method",
        "dual-branch",
    ]
    command += ["--set", "size=16", "--epochs", "150", "--workers", "1"]
    process = subprocess.Popen(
        command, stderr=subprocess.DEVNULL, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    while not (finished := list(empty_store.glob("folds/*.json"))):
        assert process.poll() is None
        time.sleep(0.02)
    workers = psutil.Process(process.pid).children(recursive=True)
    os.kill(process.pid, how)
    process.wait()
    _, alive = psutil.wait_procs(workers, timeout=10)
    assert workers and all(worker.status() == psutil.STATUS_ZOMBIE for worker in alive)
    record = json.loads(finished[0].read_text())
    assert "3 folds, 2 to train" in subprocess.check_output(command, text=True)
    assert json.loads(finished[0].read_text()) == record


def test_clips_that_cannot_be_prepared_are_named_before_training(table):
    rows = trees.read_rows(table)
    rows[1][3] = rows[4][3] = 1000
    with pytest.raises(UserError, match="clips/01/take1-0, clips/02/take2-1: 8 frames at 1000 fps"):
        evaluate(TINY, open_dataset(trees.write_sheet(table, rows)))


def test_one_subject_cannot_be_left_out(tmp_path):
    with pytest.raises(UserError, match="needs two subjects"):
        evaluate(TINY, open_dataset(trees.table(tmp_path, subjects=1)))


@pytest.mark.slow
def test_the_demo_is_learnable_but_not_trivial_and_shuffled_labels_score_at_chance(demo):
    method, dataset = load_params("demo").dual_branch, open_dataset(demo / "casme2")
    assert 0.55 < scores(evaluate(method, dataset))["uf1"] < 1
    shuffled = []
    for seed in range(4):
        labels = np.random.default_rng(seed).permutation([clip.label for clip in dataset])
        clips = tuple(replace(clip, label=str(label)) for clip, label in zip(dataset, labels, strict=True))
        shuffled.append(scores(evaluate(method.but(size=32), replace(dataset, clips=clips)))["uar"])
    assert np.mean(shuffled) < 1 / 3 + 0.08  # two standard errors of this mean
