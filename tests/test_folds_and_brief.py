"""People held out in groups, clips cut brief, and a sheet's other columns."""

import json

import numpy as np
import pandas as pd
import pytest
import trees
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, f1_score

from mer_core import (
    Custom,
    Study,
    UserError,
    by_group,
    evaluate,
    fold_models,
    load_model,
    load_params,
    open_dataset,
    paper_table,
    read_runs,
    score_table,
    scores,
    train,
)
from mer_core.lab import planning
from mer_core.lab.run.execution import Execution
from mer_core.loso import even_groups, held_out_people
from mer_core.methods.registry import METHODS


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    file = trees.table(tmp_path_factory.mktemp("data"), subjects=6)
    header, *rows = trees.read_rows(file)
    more = [[["Posed", "posed", "Genuine"][at % 3], f"{at},5" if at else ""] for at in range(len(rows))]
    cells = [
        [*row, *own] for row, own in zip([header, *rows], [["Type", "Mean intensity"], *more], strict=True)
    ]
    return trees.write_sheet(file, cells, ";")


@given(st.lists(st.integers(1, 40), min_size=2, max_size=30), st.data())
def test_groups_differ_by_no_more_than_one_subjects_clips(sizes, data):
    count = data.draw(st.integers(2, len(sizes)))
    clips = np.bincount(even_groups(sizes, count), sizes)
    assert len(clips) == count and clips.min() > 0 and np.ptp(clips) <= max(sizes)


def test_each_person_is_held_out_once_and_never_trains_their_own_fold_or_its_parent(table):
    dataset = open_dataset(table)
    folds = planning.plan_folds(load_params("smoke").madfn, dataset, [0], Execution(), folds=3)
    assert sorted(person for fold in folds for person in fold.people) == dataset.subjects and len(folds) == 3
    for fold in folds:
        for fit in (fold, fold.parent):
            assert {sample.clip.person for sample in fit.training} == set(dataset.subjects) - fold.people


def test_neither_labels_nor_the_cut_decide_the_groups(table):
    dataset = open_dataset(table)
    others = dataset.relabel(lambda clip: clip.subject), dataset.brief(0.1)
    assert all(held_out_people(each, folds=4) == held_out_people(dataset, folds=4) for each in others)


def test_as_many_folds_as_subjects_is_loso(table):
    plain, grouped = (evaluate("flow-svm", open_dataset(table), folds=folds) for folds in (None, 6))
    pd.testing.assert_series_equal(plain["p_sad"], grouped["p_sad"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 7}, "has 6 subjects"),
        ({"folds": 1}, "not 1"),
        ({"folds": 0}, "not 0"),
        ({"folds": 2.5}, "not 2.5"),
        ({"folds": {"clisp": 2}}, "did you mean 'clips'"),
        ({"folds": 2, "hold_out": "dataset"}, "cannot go with"),
    ],
)
def test_folds_that_cannot_be_are_refused(table, options, message):
    with pytest.raises(UserError, match=message):
        evaluate("flow-svm", open_dataset(table), **options)


@pytest.mark.slow
def test_every_method_takes_folds_and_brief_clips_and_every_table_says_so(demo):
    dataset = open_dataset(demo / "casme2").brief(0.1)
    results = evaluate([load_params("smoke").method(name) for name in METHODS], dataset, folds=2)
    assert (results.groupby("variant")["fold"].nunique() == 2).all()
    for table in (*score_table(results), *paper_table(results)):
        assert "brief clips of 0.1 s, 2 folds" in table.caption
    assert len(fold_models("flow-svm", dataset, dataset.subjects[:1], folds=2)[0].held_out) > 7


def test_saved_runs_keep_their_folds_and_their_cut(table, mer, tmp_path):
    for name, options in {
        "loso": (),
        "groups": ("--folds", 3),
        "cut": ("--folds", 3, "--brief", 0.1),
    }.items():
        mer("evaluate", table, "--method", "flow-svm", *options, "--out", tmp_path / name)
    assert json.loads((tmp_path / "cut/metrics.json").read_bytes())["folds"] == 3
    assert "brief clips of 0.1 s, 3 folds" in score_table(read_runs([tmp_path / "cut"]))[0].caption
    (all_three,) = score_table(
        read_runs([tmp_path / name for name in ("groups", "cut", "loso")]), against="groups"
    )
    assert all_three.numbers["p"].dropna().index.tolist() == ["cut (brief clips of 0.1 s, 3 folds)"]
    mer("inputs", table, "--method", "flow-svm", "--folds", 3, "--out", tmp_path / "inputs")
    exported, used = (pd.read_csv(tmp_path / file) for file in ("inputs/folds.csv", "groups/predictions.csv"))
    assert exported["fold"].tolist() == used["fold"].tolist()


def test_params_give_folds_by_dataset_and_each_length_of_clip(table, demo):
    values = {"data": [table, demo / "smic"], "folds": {"Clips": 2}, "brief": [0.1, "whole"]}
    study = Study(load_params("smoke", values))
    runs = study.evaluate("flow-svm").drop_duplicates("data")
    assert runs[["folds", "brief"]].to_numpy().tolist() == [[2, 0.1], [2, 0], [0, 0.1], [0, 0]]
    for wrong in ({"folds": "1"}, {"brief": "-1"}, {"brief": "nan"}):
        with pytest.raises(UserError, match=f"{next(iter(wrong))}: give"):
            load_params("smoke", wrong)


@pytest.mark.parametrize(("fps", "start", "first"), [(30, 20, 19), (200, 100, 88), (30, 1, 1), (30, 58, 55)])
def test_a_brief_clip_starts_just_before_the_movement(tmp_path, fps, start, first):
    frames = np.repeat(trees.uncropped("a", "", 2)[:1, 30:130, 60:140], 2 * fps, axis=0)
    frames[start:, 70:80, 25:55] //= 2
    trees.write_frames(tmp_path / "take", frames)
    rows = [["path", "subject", "label", "apex"], ["take", "a", "x", fps]]
    dataset = open_dataset(trees.write_sheet(tmp_path / "own.csv", rows), fps=fps, cropped=True)
    (clip,) = dataset.brief(0.2)
    assert clip.footage.numbers == tuple(range(first, first + fps // 5)) and clip.apex is None
    assert dataset.brief(5)[0].footage.numbers == dataset[0].footage.numbers


def test_a_cut_that_cannot_be_made_is_refused(table, tmp_path):
    dataset = open_dataset(table)
    np.savez(tmp_path / "x.npz", x=np.eye(2), label=["a", "b"], subject=[1, 2])
    for cut, message in [
        (lambda: dataset.brief(0.01), "fewer than two frames at 30 fps"),
        (lambda: dataset.brief(float("nan")), "positive number"),
        (lambda: dataset.brief(0.2).brief(0.1), "cut already"),
        (lambda: open_dataset(tmp_path / "x.npz").brief(0.2), "precomputed"),
        (lambda: Study(load_params("smoke", {"data": [tmp_path / "x.npz"], "brief": 0.2})), "precomputed"),
    ]:
        with pytest.raises(UserError, match=message):
            cut()


def test_other_columns_stay_on_the_clip_and_no_method_sees_them(table):
    dataset = open_dataset(table)
    assert [clip.columns["mean_intensity"] for clip in dataset][:3] == [None, 1.5, 2.5]
    assert len(dataset.select(lambda clip: clip.columns["type"] == "Genuine")) == 4
    assert "TYPE" in dataset[0].columns and dataset[0].columns.get("type") == "Posed"
    with pytest.raises(UserError, match="did you mean 'Type'"):
        dataset[0].columns["Tpye"]
    assert Custom(model=list, sees=lambda clip: len(clip.columns)).inputs.of(dataset[0]) == [0]


def test_results_are_grouped_by_a_column(table, mer):
    dataset = open_dataset(table)
    results = evaluate("lbp-top", dataset).assign(predicted="sad")
    genuine = results[[clip.columns["Type"] == "Genuine" for clip in dataset]]
    found = scores(by_group(results, dataset, "Type"))["accuracy"].droplevel("variant")
    assert found.index.tolist() == ["clips, Type: Genuine", "clips, Type: Posed"]
    assert found.iloc[0] == accuracy_score(genuine["label"], genuine["predicted"])
    assert (
        "Type: Genuine: percent of 4" in mer("evaluate", table, "--method", "lbp-top", "--by", "Type").stdout
    )


def test_a_group_without_a_class_is_scored_on_its_own_classes_and_keeps_the_runs_majority(demo):
    dataset = open_dataset(demo / "casme2")
    results = evaluate("flow-svm", dataset)
    results = results.assign(predicted=results["label"].where(results.index != 0, "surprise"))
    parts = by_group(results, dataset, lambda clip: "rare" if clip.label == "surprise" else "common")
    common, rare = (table.numbers for table in score_table(parts))
    own = parts[parts["group"] == "common"]
    assert "surprise" in set(own["predicted"]) and max(dataset.classes, key=dataset.classes.get) != "surprise"
    expected = f1_score(own["label"], own["predicted"], labels=["negative", "positive"], average="macro")
    assert common.loc["flow-svm", "uf1"] == pytest.approx(100 * expected, abs=1e-3)
    assert rare.loc["majority class", "accuracy"] == 0


def test_a_model_of_brief_clips_cuts_what_it_is_given(demo, tmp_path):
    dataset = open_dataset(demo / "casme2")
    train("flow-svm", dataset.brief(0.05)).save(tmp_path / "model")
    model = load_model(tmp_path / "model")
    assert model.predict(dataset[0]) == model.predict(dataset.brief(0.05)[0])


def test_a_colon_without_its_space_is_refused(table, mer):
    printed = mer("evaluate", table, "--method", "flow-svm", "--set", "folds={clips:3}", status=2)
    assert "needs a space after its colon" in printed.stderr


def test_a_wrong_apex_changes_the_flow_and_no_accumulation(demo):
    clip = open_dataset(demo / "casme2")[0]
    wrong = clip.with_wrong_apex(0.2)
    assert abs(wrong.apex_position() - clip.apex_position()) == round(0.2 * clip.length)
    assert wrong.content_key(with_apex=True) != clip.content_key(with_apex=True)
    assert wrong.content_key(with_apex=False) == clip.content_key(with_apex=False)
