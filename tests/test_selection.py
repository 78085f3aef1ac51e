"""Inner folds, per-epoch predictions, and holding out a dataset."""

import numpy as np
import pandas as pd
import pytest
import trees
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression

from mer_core import Accumulation, Best, Custom, DualBranch, UserError, evaluate, open_dataset
from mer_core.evaluation import store
from mer_core.evaluation.execution import Execution
from mer_core.evaluation.folds import Fold, leave_one_out
from mer_core.evaluation.results import epoch_tallies
from mer_core.evaluation.runner import Run
from mer_core.evaluation.selection import choose
from mer_core.params import load_params

SMOKE = load_params("smoke")


def planned(dataset, best, seen):
    def train(folds):
        seen.extend(folds)
        Run(folds, Execution()).start()

    return choose(best, lambda method: leave_one_out(method, dataset, [0], Execution()), train)


def test_inner_folds_choose_the_candidate_that_works(tmp_path):
    dataset = open_dataset(trees.table(tmp_path, subjects=4))
    blind, able = (
        Custom(model=model, sees=Accumulation(size=16)) for model in (DummyClassifier(), LogisticRegression())
    )
    pd.testing.assert_frame_equal(evaluate(Best(candidates=[blind, able]), dataset), evaluate(able, dataset))


def test_neither_the_outer_nor_the_inner_subject_reaches_an_inner_fit_or_its_parent(tmp_path):
    dataset, inner = open_dataset(trees.table(tmp_path, subjects=4)), []
    planned(dataset, Best(candidates=[SMOKE.madfn]), inner)
    assert len(inner) == 4 * 3
    for at, fold in enumerate(inner):
        expected = set(dataset.subjects) - {dataset.subjects[at // 3]}
        tested = {sample.clip.person for sample in fold.held_out}
        assert tested < expected
        assert all(
            {sample.clip.person for sample in fit.training} == expected - tested
            for fit in (fold.fit, fold.fit.parent)
        )


def test_the_chosen_epoch_is_the_inner_folds_best_and_its_predictions_count(demo):
    dataset, inner = open_dataset(demo / "smic"), []
    best = Best(candidates=[SMOKE.baselines.ststnet.but(epochs=8)], epochs=True)
    first = planned(dataset, best, inner)[0]
    counts = sum(epoch_tallies(fold, list(dataset.classes)) for fold in inner[:5])
    assert (
        first.epoch
        == np.argmax([np.mean(2 * each.diagonal() / (each.sum(0) + each.sum(1))) for each in counts])
        > 0
    )
    found = evaluate(best, dataset).query("subject == '01'").filter(like="p_").to_numpy().tolist()
    assert sorted(found) == sorted(store.load_record("folds", first.key)["by_epoch"][first.epoch])


@pytest.mark.parametrize(
    "method",
    [DualBranch(size=16, epochs=3), SMOKE.madfn.but(epochs=3), SMOKE.madfn.but(epochs=3, mask="random")],
)
def test_recording_every_epoch_leaves_the_weights_unchanged(tmp_path, empty_store, method):
    fold, weights = (
        leave_one_out(method, open_dataset(trees.table(tmp_path / "data")), [0], Execution())[0],
        [],
    )
    for every_epoch in (False, True):
        Run([Fold(fold.fit, fold.held_out, True, every_epoch)], Execution()).start()
        weights.append(store.load_weights(fold.fit.key))
    assert len(store.load_record("folds", fold.key)["by_epoch"]) == 3
    np.testing.assert_equal(*weights)


def test_leaving_one_dataset_out(demo, mer):
    dataset = open_dataset([demo / "casme2", demo / "smic"])
    folds = leave_one_out(SMOKE.baselines.flow_svm, dataset, [0], Execution(), hold_out="dataset")
    sides = [
        [{sample.clip.dataset for sample in side} for side in (fold.held_out, fold.fit.training)]
        for fold in folds
    ]
    assert sides == [[{"casme2"}, {"smic"}], [{"smic"}, {"casme2"}]]
    options = ("--method", "flow-svm", "--hold-out", "dataset", "--choose", "c=[0.3, 1]")
    assert "2 folds" in mer("evaluate", demo / "casme2", demo / "smic", *options).stdout
    with pytest.raises(UserError, match="needs two datasets"):
        evaluate("flow-svm", open_dataset(demo / "smic"), hold_out="dataset")
