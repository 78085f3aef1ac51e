"""What pre-training and fitting are given, and how their results are shared, resumed and dropped."""

import copy
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import trees
from trees import CASME2_HEADER, CASME2_ROWS

from mer_core import Study, UserError, combine, evaluate, load_params, open_dataset, split_runs
from mer_core.lab import planning
from mer_core.lab.run import scheduler as estimates
from mer_core.lab.run import tasks
from mer_core.lab.run.execution import Execution
from mer_core.lab.run.scheduler import train_missing, unfinished, with_parents

TINY = load_params("smoke").madfn


def study_of(*data, **values):
    return Study(load_params("smoke", {"data": data}, values), "madfn")


def folds_of(method, dataset):
    return planning.plan_folds(method, dataset, [0], Execution())


def with_cells(root, **cells):
    """Change subject 01's rows."""
    rows = copy.deepcopy(CASME2_ROWS)
    for row in rows[:2]:
        for column, value in cells.items():
            row[CASME2_HEADER.index(column)] = value
    trees.write_sheet(root / "CASME2-coding.xlsx", [CASME2_HEADER, *rows])


@pytest.mark.parametrize("units", ["estimated", "annotated"])
def test_no_frame_label_or_unit_of_the_held_out_subject_reaches_either_fit(tmp_path, monkeypatch, units):
    root = trees.casme2(tmp_path / "data")

    def weights_by_fold(store_name):
        monkeypatch.setenv("MER_CACHE", str(tmp_path / store_name))
        dataset = open_dataset(root)
        folds = [replace(fold, keep_weights=True) for fold in folds_of(TINY.but(units=units), dataset)[:2]]
        train_missing(folds, Execution(keep={"pretraining": True}))
        return [[fold.parent.weights(), fold.weights()] for fold in folds]

    before = weights_by_fold("before")
    with_cells(root, **{"Action Units": "9+17", "Estimated Emotion": "surprise"})
    for _, name, _, onset, _, offset, *_ in CASME2_ROWS[:2]:
        trees.write_frames(
            root / f"Cropped/sub01/{name}",
            trees.blotches(name + "new", offset - onset + 1),
            onset,
            "reg_img{}.jpg",
        )
    after = weights_by_fold("after")
    assert all(before[0])
    np.testing.assert_equal(after[0], before[0])
    for changed, original in zip(after[1], before[1], strict=True):  # the fold that does train on subject 01
        assert not np.array_equal(changed["encoder.vit.cls_token"], original["encoder.vit.cls_token"])


def test_annotated_units_change_nothing_when_units_are_estimated(tmp_path, monkeypatch):
    root, results = trees.casme2(tmp_path / "data"), {}
    for cell in ("12", "4+9"):
        monkeypatch.setenv("MER_CACHE", str(tmp_path / cell))
        with_cells(root, **{"Action Units": cell})
        results[cell] = [
            evaluate(TINY.but(units=units), open_dataset(root)) for units in ("estimated", "annotated")
        ]
    pd.testing.assert_frame_equal(results["12"][0], results["4+9"][0])
    assert not results["12"][1].equals(results["4+9"][1])


def test_fitting_starts_from_the_pretrained_encoder(tmp_path):
    study = study_of(trees.table(tmp_path), madfn={"encoder_rate": 1e-9})
    child = study.fold_models(study.params.madfn)[0].weights["encoder.vit.pos_embed"]
    parent = folds_of(study.params.madfn, study.datasets[0])[0].parent.weights()["encoder.vit.pos_embed"]
    np.testing.assert_allclose(child, parent, atol=1e-7)


def test_variants_share_a_parent_which_goes_when_they_finish(tmp_path, empty_store):
    study = study_of(
        trees.table(tmp_path / "data"), keep={"pretraining": False, "variants": "b", "folds": "clips/2"}
    )
    variants = {
        "a": TINY,
        "b": TINY.but(fusion="sum", epochs=2),
        "c": TINY.but(mask="grid"),
        "d": TINY.but(mask="none"),
    }
    plans = {name: folds_of(method, study.datasets[0]) for name, method in variants.items()}
    folds = [fold for own in plans.values() for fold in own]
    assert (len(folds), len(with_parents(folds))) == (12, 12 + 6)
    study.evaluate(variants)
    assert [file.stem for file in empty_store.glob("weights/*")] == [plans["b"][1].weights_key]
    assert not unfinished(folds)


def test_a_large_model_is_kept_for_five_folds(tmp_path):
    study = study_of(
        trees.table(tmp_path, subjects=7), madfn={"backbone": "L/16", "size": 32, "imagenet": False}
    )
    folds = folds_of(study.params.madfn, study.datasets[0])
    folds = [replace(fold, keep_weights=study._keeps("madfn", fold)) for fold in folds]
    assert sum(fold.keep_weights for fold in folds) == 5
    assert 5 * 1.2e9 < estimates.peak_bytes(with_parents(folds), keep_parents=False, workers=1) < 20e9


@pytest.mark.parametrize("seconds_to_save", [0.01, 4, 37, 300])
def test_checkpoints_take_under_three_percent_of_the_time(seconds_to_save):
    assert seconds_to_save / tasks.checkpoint_interval(seconds_to_save) < 0.03


def test_a_run_that_would_fill_the_disk_is_refused(tmp_path, monkeypatch, empty_store):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(UserError, match="keep fewer folds"):
        evaluate(TINY, open_dataset(trees.table(tmp_path / "data")))


@pytest.mark.parametrize("stop_after", [1, 2, 3, 4])
def test_pretraining_resumes_from_its_last_epoch_to_the_same_weights(
    tmp_path, monkeypatch, empty_store, stop_after
):
    method, ticks = TINY.but(frame_epochs=2, onset_epochs=2, pretraining_batch_size=3), []
    task = tasks.Task.of([folds_of(method, open_dataset(trees.table(tmp_path / "data")))[0].parent])

    def tick(amount):
        ticks.append(amount)
        if len(ticks) == stop_after + 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(tasks, "checkpoint_interval", lambda _: 0)
    with pytest.raises(KeyboardInterrupt):
        tasks.work(task, "cpu", tick)
    ticks.clear()
    (resumed,) = tasks.work(task, "cpu", ticks.append)
    assert len(ticks) == max(1, 4 - stop_after) + 1
    (unbroken,) = tasks.work(task, "cpu", ticks.append)
    np.testing.assert_equal(resumed[1], unbroken[1])
    assert not list(empty_store.glob("weights/*checkpoint*"))


def test_pretraining_once_on_other_people(tmp_path):
    casme2, smic, own = trees.casme2(tmp_path / "a"), trees.smic(tmp_path / "b"), trees.table(tmp_path / "c")

    def parents(study, title):
        (dataset,) = [dataset for dataset in study.datasets if dataset.title.startswith(title)]
        fits = [fold.parent for fold in folds_of(TINY, dataset)]
        return len({fit.key for fit in fits}), {
            sample.clip.dataset for fit in fits for sample in fit.training
        }

    study = study_of(casme2, smic, own, pretrain_on="others")
    assert [parents(study, title) for title in ("CASME", "SMIC", "clips")] == [
        (1, {"smic"}),
        (1, {"casme2"}),
        (3, {"clips"}),
    ]
    assert parents(study_of(casme2, pretrain_on=str(own)), "CASME") == (1, {"clips"})
    assert len(study.evaluate({"madfn": TINY})) == 5 + 3 + 6
    renamed = shutil.copy(own, own.with_name("renamed.csv"))
    for data, other, title in [(own, renamed, "clips"), (smic, trees.smic(tmp_path / "d", "VIS"), "SMIC")]:
        with pytest.raises(UserError, match="would leak"):
            parents(study_of(data, pretrain_on=str(other)), title)


@pytest.mark.parametrize("pretrain_on", ["others", []])
def test_a_composite_pretrains_once_for_each_of_its_datasets_on_the_others(tmp_path, pretrain_on):
    study = study_of(trees.casme2(tmp_path / "a"), trees.smic(tmp_path / "b"), pretrain_on=pretrain_on)
    (composite,) = study.corpus.datasets("madfn", composite=True)
    for dataset in [composite, composite.select(lambda clip: clip.dataset == "smic")]:
        for fold in folds_of(TINY, dataset):
            source, trained_on = fold.held_out[0].clip.dataset, {each.clip for each in fold.training}
            elsewhere = {clip for clip in dataset if clip.dataset != source}
            expected = elsewhere if pretrain_on and elsewhere else trained_on
            assert {each.clip for each in fold.parent.training} == expected
    shared = {fold.parent.key for fold in folds_of(TINY, composite)}
    assert len(shared) == (2 if pretrain_on else len(composite.subjects))


@pytest.mark.parametrize(("subjects", "shown"), [(4, False), (10, True)])
def test_a_decoder_taught_by_few_real_people_paints_nothing_for_a_report(tmp_path, subjects, shown):
    study = study_of(trees.table(tmp_path, subjects=subjects), show_subjects="clips/01")
    (pretrained,) = study.pretrain([TINY.reconstruction])
    assert not {clip.person for clip in pretrained.held_out} & {clip.person for clip in pretrained.trained_on}
    assert pretrained.may_be_shown == shown


def test_the_shown_decoder_never_learns_from_a_barred_subject_of_the_other_data(tmp_path):
    own = trees.table(tmp_path / "own")
    study = study_of(trees.smic(tmp_path / "smic"), pretrain_on=str(own), barred_subjects="clips/02")
    (pretrained,) = study.pretrain([TINY.reconstruction])
    assert {clip.person for clip in pretrained.trained_on} == {"clips/01", "clips/03"}


def test_a_notebooks_oracle_is_named_and_joined_by_its_control(tmp_path):
    results = study_of(trees.casme2(tmp_path / "a"), trees.smic(tmp_path / "b")).evaluate(
        {"fused": TINY.but(units="annotated")}
    )
    assert list(split_runs(results)["CASME II (incomplete protocol)"]) == [
        "fused (oracle)",
        "au-only (oracle)",
    ]
    assert set(results["dataset"]) == {"casme2"}


def test_a_composite_of_a_studys_datasets_drops_the_params_pretraining_for_other_methods(demo):
    study = Study(load_params("smoke", {"data": [demo], "pretrain_on": "others"}), protocol="all")
    composite = combine(each for each in study.datasets if each[0].dataset != "smic")
    assert {clip.dataset for clip in composite.pretraining} == {"smic"}
    assert len(study.evaluate("au-only", composite, folds=2)) == len(composite)
