"""Inner folds, per-epoch predictions, and holding out a dataset."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import trees
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from mer_core import Accumulation, Best, Custom, DualBranch, UserError, evaluate, load_params, open_dataset
from mer_core.lab import planning
from mer_core.lab.run.execution import Execution
from mer_core.lab.run.scheduler import train_missing
from mer_core.lab.selection import inner_folds

SMOKE = load_params("smoke")


def folds_of(method, dataset, **options):
    return planning.plan_folds(method, dataset, [0], Execution(), **options)


def test_inner_folds_choose_the_candidate_that_works(tmp_path):
    dataset = open_dataset(trees.table(tmp_path, subjects=4))
    blind, able = (
        Custom(model=model, sees=Accumulation(size=16)) for model in (DummyClassifier(), LogisticRegression())
    )
    best = evaluate(Best(candidates=[blind, able]), dataset)
    pd.testing.assert_frame_equal(best.iloc[:, :8], evaluate(able, dataset).iloc[:, :8])
    assert best["chosen"].str.startswith("method=LogisticRegression").all()


def test_neither_the_outer_nor_the_inner_subject_reaches_an_inner_fit_or_its_parent(tmp_path):
    dataset, best = open_dataset(trees.table(tmp_path, subjects=4)), Best(candidates=[SMOKE.madfn])
    inner = [fold for outer in folds_of(SMOKE.madfn, dataset) for fold in inner_folds(outer, best)]
    assert len(inner) == 4 * 3
    for at, fold in enumerate(inner):
        expected = set(dataset.subjects) - {dataset.subjects[at // 3]}
        tested = {sample.clip.person for sample in fold.held_out}
        assert tested < expected
        assert all(
            {sample.clip.person for sample in fit.training} == expected - tested
            for fit in (fold, fold.parent)
        )


def test_the_chosen_epoch_is_the_inner_folds_best_and_its_predictions_count(demo, capsys):
    dataset, method = open_dataset(demo / "smic"), SMOKE.baselines.ststnet.but(epochs=8)
    found = evaluate(Best(candidates=[method], epochs=True), dataset).query("subject == '01'")
    assert "inner folds chose epoch=" in capsys.readouterr().out
    # Five inner folds of five subjects are their own LOSO run.
    inner = evaluate(method, dataset.select(lambda clip: clip.subject != "01"), every_epoch=True)
    uf1 = {
        epoch: f1_score(rows["label"], rows["predicted"], average="macro")
        for epoch, rows in inner.groupby("epoch")
    }
    best = max(uf1, key=uf1.get)
    assert best > 1 and set(found["chosen"]) == {f"epoch={best}"}
    expected = evaluate(method, dataset, every_epoch=True).query("subject == '01' and epoch == @best")
    np.testing.assert_array_equal(found.filter(regex="^p_"), expected.filter(regex="^p_"))


@pytest.mark.parametrize(
    "method",
    [DualBranch(size=16, epochs=3), SMOKE.madfn.but(epochs=3), SMOKE.madfn.but(epochs=3, mask="random")],
)
def test_recording_every_epoch_leaves_the_weights_unchanged(tmp_path, empty_store, method):
    fold, weights = folds_of(method, open_dataset(trees.table(tmp_path / "data")))[0], []
    for every_epoch in (False, True):
        train_missing([replace(fold, keep_weights=True, every_epoch=every_epoch)], Execution())
        weights.append(fold.weights())
    assert len(fold.record()["by_epoch"]) == 3
    np.testing.assert_equal(*weights)


def test_leaving_one_dataset_out(demo, mer):
    dataset = open_dataset([demo / "casme2", demo / "smic"])
    folds = folds_of(SMOKE.baselines.flow_svm, dataset, hold_out="dataset")
    sides = [
        [{sample.clip.dataset for sample in side} for side in (fold.held_out, fold.training)]
        for fold in folds
    ]
    assert sides == [[{"casme2"}, {"smic"}], [{"smic"}, {"casme2"}]]
    options = ("--method", "flow-svm", "--hold-out", "dataset", "--choose", "c=[0.3, 1]")
    assert "2 folds" in mer("evaluate", demo / "casme2", demo / "smic", *options).stdout
    with pytest.raises(UserError, match="needs two datasets"):
        evaluate("flow-svm", open_dataset(demo / "smic"), hold_out="dataset")
