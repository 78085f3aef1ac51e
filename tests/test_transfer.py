"""Training on other data or from other weights, extra targets, ensembles, and fewer people."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import trees
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from torch import nn

from mer_core import (
    Custom,
    Flow,
    FlowSvm,
    FlowTransfer,
    UserError,
    by_source,
    ensemble,
    evaluate,
    fold_models,
    load_model,
    open_dataset,
    read_runs,
    score_table,
    scores,
    split_runs,
    train,
)
from mer_core.lab import planning
from mer_core.lab.report.faces import NeutralRows
from mer_core.lab.run.execution import Execution


@pytest.fixture(scope="module")
def casme2(demo):
    return open_dataset(demo / "casme2")


@pytest.fixture(scope="module")
def smic(demo):
    return open_dataset(demo / "smic")


def probabilities(results):
    return results.filter(regex="^p_").to_numpy()


class Linear(nn.Module):
    def __init__(self, classes, width=4):
        super().__init__()
        self.hidden, self.head = nn.Linear(3 * 8 * 8, width), nn.LazyLinear(classes)

    def forward(self, flow):
        return self.head(self.hidden(flow.flatten(1)))


class TwoHeads(Linear):
    def __init__(self, classes):
        super().__init__(classes)
        self.units = nn.Linear(4, 2)

    def forward(self, flow):
        return super().forward(flow), self.units(self.hidden(flow.flatten(1)))


def two_units(clip):
    return None if clip.units is None else [4 in clip.units, 12 in clip.units]


LINEAR = Custom(model=Linear, sees=Flow(size=8), epochs=2)


def test_training_elsewhere_is_scikit_learn_fitted_there(casme2, smic):
    results = evaluate(Custom(model=LinearDiscriminantAnalysis()), smic, train_on=casme2, workers=0)
    there, here = (np.stack([Flow()(clip).ravel() for clip in each]) for each in (casme2, smic))
    expected = LinearDiscriminantAnalysis().fit(there, [clip.label for clip in casme2]).predict_proba(here)
    np.testing.assert_allclose(probabilities(results), expected, atol=1e-3)
    assert results.attrs["notes"].folds == 1 and set(results["majority"]) == {"negative"}


def test_a_transferred_run_stays_apart_from_loso_through_a_file(casme2, smic, tmp_path):
    both = pd.concat([evaluate("flow-svm", smic), evaluate("flow-svm", smic, train_on=casme2)])
    both.to_csv(tmp_path / "both.csv", index=False)
    for results in (both, read_runs(tmp_path / "both.csv")):
        (runs,) = split_runs(by_source(results)).values()
        assert list(runs) == ["flow-svm", f"flow-svm (trained on {casme2.title})"]
    assert repr(score_table(both)) == repr(score_table(read_runs(tmp_path / "both.csv")))


def test_training_data_with_the_same_people_or_other_classes_is_refused(casme2, smic, demo, tmp_path):
    def renamed(clip):
        return replace(clip, subject=f"9{clip.subject}")

    halves = [casme2.select(lambda clip, odd=odd: int(clip.name[3]) % 2 == odd) for odd in (0, 1)]
    tables = [
        open_dataset(trees.table(tmp_path / name, labels=labels))
        for name, labels in [("a", "xy"), ("b", "xy")]
    ]
    for tested, other, options, message in [
        (*halves, {}, "subjects or footage"),
        (casme2, casme2.transform(renamed, "renamed"), {}, "subjects or footage"),
        (*tables, {}, "subjects or footage"),
        (smic, open_dataset(demo / "casme2", protocol="all"), {}, "with a protocol"),
        (smic, casme2, {"folds": 2}, "no effect"),
    ]:
        with pytest.raises(UserError, match=message):
            evaluate("flow-svm", tested, train_on=other, **options)


def test_the_command_trains_there_and_tests_here(mer, demo, casme2, smic, tmp_path):
    given = ("evaluate", demo / "smic", "--method", "flow-svm", "--train-on", demo / "casme2")
    mer(*given, "--out", tmp_path / "run")
    record = json.loads((tmp_path / "run/metrics.json").read_bytes())
    assert record["uf1"] == scores(evaluate("flow-svm", smic, train_on=casme2))["uf1"]
    assert (record["trained_on"], record["clips"]) == (casme2.title, len(smic))
    assert "no effect" in mer(*given, "--folds", 2, status=2).output


def test_flow_transfer_maps_emotions_itself_and_its_model_gives_the_same_answers(demo, smic, tmp_path):
    everything = open_dataset(demo / "casme2", protocol="all")
    emotions = everything.select(lambda clip: clip.label != "others")
    results = evaluate("flow-transfer", smic, train_on=emotions)
    assert scores(results)["uf1"] > 0.6
    train("flow-transfer", emotions).save(tmp_path / "model.mer")
    model = load_model(tmp_path / "model.mer")
    assert model.classes == ("negative", "positive", "surprise") and "no evidence" in repr(model)
    np.testing.assert_allclose([list(model.predict(clip).values()) for clip in smic], probabilities(results))
    with pytest.raises(UserError, match="no class for others"):
        train("flow-transfer", everything)


def test_precomputed_flow_is_moved_up_by_its_shift(smic):
    field = np.zeros((3, 28, 28), np.float32)
    field[1, 20, 8] = 1
    clip = replace(smic[0], footage=None, precomputed=field)
    for shift, row in [(0, 20), (2 / 28, 18)]:
        down = FlowTransfer(precomputed_shift=shift).inputs(clip)[0, 1]
        assert np.unravel_index(down.argmax(), down.shape) == (row, 8)


def test_fewer_people_are_nested_and_leave_the_test_clips_alone(casme2):
    for fold in planning.plan_folds(FlowSvm(), casme2, [0, 1], Execution()):
        smaller = [planning.with_fewer_people(fold, count) for count in (2, 3, 5)]
        two, three, five = ({sample.clip.person for sample in each.training} for each in smaller)
        assert two < three < five and (len(two), len(three)) == (2, 3) and five.isdisjoint(fold.people)
        assert all(each.held_out == fold.held_out for each in smaller) and smaller[-1].key == fold.key
    results = evaluate("flow-svm", casme2, training_people=[2, 5])
    assert results.groupby("training_people").size().to_dict() == {2: len(casme2), 5: len(casme2)}
    assert list(scores(results).index.levels[1]) == [f"flow-svm (training people: {n})" for n in (2, 5)]
    for count in (6, 0, []):
        with pytest.raises(UserError, match="training_people"):
            evaluate("flow-svm", casme2, training_people=count)


def test_an_ensemble_is_the_mean_of_its_members(casme2):
    results = evaluate(["flow-svm", "bi-woof"], casme2, seeds=2)
    joined = ensemble(results.sample(frac=1, random_state=0)).sort_values(["seed", "subject", "clip"])
    first, second, mean = (joined[joined["variant"] == name] for name in ("flow-svm", "bi-woof", "ensemble"))
    np.testing.assert_allclose(probabilities(mean), (probabilities(first) + probabilities(second)) / 2)
    assert list(mean["predicted"]) == list(np.array(list(casme2.classes))[probabilities(mean).argmax(1)])
    for broken, message in [
        (results[(results["variant"] == "bi-woof") | (results["subject"] != "01")], "same clips"),
        (results.drop(columns="p_positive"), "lacks a probability"),
        (results[results["variant"] == "bi-woof"], "two or more"),
    ]:
        with pytest.raises(UserError, match=message):
            ensemble(broken)


def test_each_fold_starts_from_the_given_weights_in_any_form(casme2, smic, tmp_path):
    source = train(LINEAR, casme2, workers=0)
    source.save(tmp_path / "source.mer")
    torch.save(source.network.state_dict(), tmp_path / "source.pt")
    for start in (source, tmp_path / "source.mer", tmp_path / "source.pt", source.network.state_dict()):
        frozen = LINEAR.but(start_from=start, learning_rate=1e-12)
        results = evaluate(frozen, smic, folds=2, workers=0)
        np.testing.assert_allclose(
            probabilities(results), [list(source.predict(c).values()) for c in smic], atol=1e-5
        )
    torch.save(train(LINEAR, casme2, seed=1, workers=0).network.state_dict(), tmp_path / "source.pt")
    replaced = evaluate(frozen.but(start_from=tmp_path / "source.pt"), smic, folds=2, workers=0)
    assert not np.allclose(probabilities(replaced), probabilities(results), atol=1e-3)


def test_only_the_output_layer_may_differ_from_the_start(casme2, smic):
    source = train(LINEAR, casme2, workers=0)
    two_classes = smic.relabel(lambda clip: clip.label == "negative")
    tuned = train(LINEAR.but(start_from=source, learning_rate=1e-12), two_classes, workers=0)
    torch.testing.assert_close(tuned.network.hidden.weight, source.network.hidden.weight)
    with pytest.raises(UserError, match=r"hidden\.weight"):
        train(LINEAR.but(start_from=source, width=5), smic, workers=0)


def test_a_start_that_has_seen_a_test_subject_is_refused_even_after_fine_tuning(casme2, smic, demo, tmp_path):
    source = train(LINEAR, casme2, workers=0)
    train(LINEAR.but(start_from=source), smic, workers=0).save(tmp_path / "twice.mer")
    for start in (source, tmp_path / "twice.mer"):
        for options in ({}, {"train_on": open_dataset(demo / "samm")}):
            with pytest.raises(UserError, match="test subjects"):
                evaluate(LINEAR.but(start_from=start), casme2, **options)
    own = open_dataset(trees.table(tmp_path / "own", labels="abcd"))
    early, late = (own.select(lambda clip, labels=labels: clip.label in labels) for labels in ("ab", "cd"))
    with pytest.raises(UserError, match="test subjects"):  # other clips of the same people
        evaluate(LINEAR.but(start_from=train(LINEAR, early, workers=0)), late)


def test_extra_targets_teach_but_never_come_from_a_test_subject(casme2):
    method = Custom(model=TwoHeads, sees=Flow(size=8), epochs=30, learning_rate=0.01, extra_targets=two_units)
    (model,) = fold_models(method, casme2, ["casme2/01"], workers=0)
    others = [clip for clip in casme2 if clip.subject != "01"]
    _, units = model.network(torch.tensor(np.stack([model.inputs(clip) for clip in others])))
    assert np.mean((units > 0).numpy() == [two_units(clip) for clip in others]) > 0.9 and not method.oracle

    def recoded(clip):
        return replace(clip, units=(4, 12)) if clip.subject == "01" else clip

    before, after = (
        planning.plan_folds(method, each, [0], Execution())
        for each in (casme2, casme2.transform(recoded, "x"))
    )
    assert [a.key == b.key for a, b in zip(before, after, strict=True)] == [True] + 5 * [False]


def test_clips_without_extra_targets_add_nothing_to_the_loss(smic):
    method = Custom(model=TwoHeads, sees=Flow(size=8), extra_targets=two_units)
    network, flows, targets = TwoHeads(3), torch.randn(4, 3, 8, 8), torch.tensor([0, 1, 2, 0])
    extra = torch.tensor([[1, 0], [np.nan, np.nan], [0, 1], [np.nan, np.nan]])
    logits, units = network(flows)
    expected = nn.CrossEntropyLoss()(logits, targets) + nn.BCEWithLogitsLoss()(units[::2], extra[::2])
    torch.testing.assert_close(method.batch_loss(network, [flows, extra], targets, torch.ones(3)), expected)
    with pytest.raises(UserError, match="None for every clip"):
        evaluate(method, smic)


def tv_l1(first, second):
    from skimage.registration import optical_flow_tvl1

    down, right = optical_flow_tvl1(first, second, num_warp=1, num_iter=5)
    return np.dstack([right, down])


def test_another_flow_function_takes_effect_and_is_saved_by_name(casme2, tmp_path):
    few = casme2.select(lambda clip: clip.subject <= "02" and clip.name < "EP04")
    agreement = [
        np.corrcoef(Flow()(c)[1].ravel(), Flow(flow_function=tv_l1)(c)[1].ravel())[0, 1] for c in few
    ]
    assert 0.3 < np.mean(agreement) < 0.99
    results = evaluate([FlowSvm(), method := FlowSvm(flow_function=tv_l1)], few)
    usual, other = (probabilities(rows) for _, rows in results.groupby("variant"))
    assert set(results["variant"]) == {"flow-svm", "flow-svm on tv_l1"} and not np.allclose(usual, other)
    assert results.groupby("variant")["as_published"].all().tolist() == [True, False]
    (model := train(method, few)).save(tmp_path / "model.mer")
    assert load_model(tmp_path / "model.mer", method).predict(few[0]) == model.predict(few[0])
    with pytest.raises(UserError, match="give the method too"):
        load_model(tmp_path / "model.mer")
    with pytest.raises(UserError, match=r"\(H, W, 2\)"):
        Flow(flow_function=lambda first, second: np.stack([first, second]))(few[0])


def test_a_description_may_lie_apart_from_its_dataset(mer, tmp_path):
    table = trees.table(tmp_path / "read-only")
    _, *rows = trees.read_rows(table)
    table.unlink()
    trees.write_sheet(tmp_path / "read-only/codes.csv", [["Take", "Who", "Felt"], *(row[:3] for row in rows)])
    assert "With `root`" in mer("check", tmp_path / "read-only", status=2).output
    (file := tmp_path / "mine/lab.yaml").parent.mkdir()
    file.write_text(
        "root: ../read-only\nfps: 30\ncropped: true\npaths: ['{clip}']\n"
        "columns: {subject: Who, clip: Take, label: Felt}"
    )
    assert open_dataset(file).classes == {"happy": 3, "sad": 3}
    inside = tmp_path / "read-only/run"
    assert "never written" in mer("evaluate", file, "--method", "flow-svm", "--out", inside, status=2).output


def test_passed_on_rows_name_no_licensed_or_unknown_clip_and_keep_the_scores(tmp_path):
    licensed, own = open_dataset(trees.casme2(tmp_path / "a")), open_dataset(trees.table(tmp_path / "b"))
    results = evaluate("flow-svm", [licensed, own])
    rows = NeutralRows([licensed], show_names=False, are_neutral=True)(results)
    assert rows["subject"].str.fullmatch(r"X0\d").all() and rows["clip"].str.fullmatch(r"clip0\d").all()
    assert "digest" not in rows and repr(score_table(rows)) == repr(score_table(results))
