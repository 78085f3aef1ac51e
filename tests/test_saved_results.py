"""Results come back from a file as they were, and reported figures stand only beside their own clips."""

import numpy as np
import pandas as pd
import pytest
import trees
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from mer_core import (
    Study,
    UserError,
    evaluate,
    load_params,
    open_dataset,
    paper_table,
    published,
    read_runs,
    score_table,
    scores,
)
from mer_core.lab.report.tables import csv_text

AWKWARD = ["007", "1.0", "2.50", "NA", "None", "Zoë", "a, b", 'say "x"', "=sum", "-1", "x;y", "True", "1e3"]


def names(count):
    return st.lists(st.sampled_from(AWKWARD), min_size=count, max_size=count, unique=True)


@pytest.fixture(scope="module")
def flows(tmp_path_factory):
    """Two datasets of three people each."""
    files = [tmp_path_factory.mktemp("flows") / f"{name}.npz" for name in ("north", "south")]
    for file in files:
        x = trees.rng_for(file.name).normal(size=(12, 3, 28, 28)).astype(np.float32)
        np.savez(file, x=x, label=list("ab" * 6), subject=[f"{file.stem}{at // 4}" for at in range(12)])
    return files


@pytest.fixture(scope="module")
def separate(flows):
    return evaluate("flow-svm", list(map(open_dataset, flows)), workers=0)


def test_results_come_back_from_a_csv_as_they_were(separate, tmp_path):
    @settings(max_examples=15)
    @given(
        names(2), names(2), names(6), names(12), st.integers(1, 2), st.sampled_from([0, 0.2]), st.booleans()
    )
    def check(variants, classes, subjects, clips, runs, brief, by_pandas):
        rng = trees.rng_for(variants, classes)
        renamed = separate.rename(columns={"p_a": f"p_{classes[0]}", "p_b": f"p_{classes[1]}"})
        for column, new in [("subject", subjects), ("clip", clips), ("label", classes)]:
            renamed[column] = renamed[column].map(dict(zip(sorted(set(renamed[column])), new, strict=True)))
        saved = pd.concat(
            [
                renamed.assign(variant=variant, seed=seed, brief=float(brief), oracle=bool(at))
                for at, variant in enumerate(variants[:runs])
                for seed in (2, 10)
            ],
            ignore_index=True,
        )
        saved["predicted"], saved[f"p_{classes[0]}"] = rng.choice(classes, len(saved)), rng.random(len(saved))
        (file := tmp_path / "saved.csv").write_text(saved.to_csv() if by_pandas else csv_text(saved), "utf-8")
        pd.testing.assert_frame_equal(read_runs([file]), saved, check_exact=True, check_dtype=False)

    check()


def test_separate_runs_stay_separate_beside_another_tools_run_on_one_of_them(separate, tmp_path):
    separate.to_csv(tmp_path / "ours.csv")
    south = separate.query("dataset == 'south'")
    theirs = south[["subject", "clip"]].assign(truth=south["label"].map({"a": 1, "b": 0}), pred=1, P_1=0.75)
    theirs.to_csv(tmp_path / "theirs.csv")
    results = read_runs([tmp_path / "theirs.csv", tmp_path / "ours.csv"])
    assert scores(results)["uf1"].to_dict() == pytest.approx(
        {
            ("south", "theirs"): 1 / 3,
            **{
                (data, "ours"): f1_score(rows["label"], rows["predicted"], average="macro")
                for data, rows in separate.groupby("data")
            },
        }
    )
    assert set(results.query("variant == 'theirs'")["p_a"]) == {0.75}


def test_runs_that_spell_their_classes_differently_keep_their_own(flows, tmp_path):
    dataset = open_dataset(flows[0])
    saved = evaluate("flow-svm", [dataset, dataset.relabel(lambda clip: clip.label.upper())], workers=0)
    saved.to_csv(tmp_path / "both.csv")
    pd.testing.assert_frame_equal(read_runs(tmp_path / "both.csv"), saved, check_exact=True)


def test_separate_runs_under_one_title_are_not_pooled(separate):
    with pytest.raises(UserError, match="holds separate runs"):
        scores(separate.assign(data="both"))


def test_variants_of_one_name_in_two_files_are_named_after_their_files(separate, tmp_path):
    for name, variants in [("old", "AB"), ("new", "BC")]:
        pd.concat(separate.assign(variant=each) for each in variants).to_csv(tmp_path / f"{name}.csv")
    results = read_runs([tmp_path / "old.csv", tmp_path / "new.csv"])
    assert sorted(set(results["variant"])) == ["A", "C", "new: B", "old: B"]


def test_a_notebooks_run_is_paired_with_the_commands_clip_by_clip(flows, mer, tmp_path):
    mer("evaluate", flows[0], "--method", "flow-svm", "--workers", 0, "--out", tmp_path / "command")
    params = load_params("paper", {"data": flows[:1], "workers": 0})
    neutral = Study(params, neutral_ids=True).evaluate("flow-svm")
    neutral.to_csv(file := tmp_path / "notebook.csv")
    results = read_runs([tmp_path / "command", file])
    by_clip = results.pivot(index=["subject", "clip"], columns="variant", values="p_a")
    assert len(by_clip) == 12 and by_clip["notebook"].tolist() == by_clip["command"].tolist()
    neutral.drop(columns="digest").to_csv(file)
    with pytest.raises(UserError, match="set show_names"):
        read_runs([tmp_path / "command", file])


def answers(*datasets):
    """A tool that is always right on two people of each dataset."""
    rows = [(each, str(at // 2), f"c{at}", "ab"[at % 2]) for each in datasets for at in range(4)]
    table = pd.DataFrame(rows, columns=["dataset", "subject", "clip", "label"])
    return table.assign(predicted=table["label"])


@pytest.mark.parametrize("metrics", ["[1, 2]", "{}\n{}", '{"synthetic": true, "hold_out": "dataset"}', "\0"])
def test_another_tools_metrics_are_not_read_and_its_datasets_give_the_title(tmp_path, metrics):
    answers("SMIC", "casme2").to_csv(tmp_path / "predictions.csv")
    (tmp_path / "metrics.json").write_text(metrics)
    (table,) = score_table(read_runs([tmp_path]))
    assert table.caption.startswith("SMIC-HS + CASME II: percent") and table.frame.index[0] == tmp_path.name


@pytest.mark.parametrize("name", ["chance", "majority class"])
def test_a_run_may_have_the_name_of_a_floor(name):
    accuracy = score_table(answers("lab").assign(variant=name))[0].numbers["accuracy"]
    assert (accuracy[name], accuracy[f"{name} (floor)"]) == (100, 50)


def figures(*rows):
    return pd.DataFrame(rows, columns=["Method", "Dataset", "UF1", "Epoch"])


@pytest.mark.parametrize("epoch", ["TEST SUBJECT", "test_subjects", "Test set"])
def test_a_leaked_figure_is_never_bold_however_it_is_spelt(epoch):
    results = answers("lab").assign(predicted="a")
    (table,) = paper_table(results, figures(["Rival", "LAB", 0.99, epoch]))
    assert table.numbers.iloc[1, 0] == 99 and {row for row, _ in table.bold} == {0}


@pytest.mark.parametrize(
    ("reported", "message"),
    [
        (figures(["Rival", "Both", 80, ""]), "unknown datasets 'Both': write Full or SAMM or SMIC-HS"),
        (figures(["Rival", "", 80, "best on test"]), "write 'test subject'"),
        (figures(["Rival", "", 80, ""], ["Rival", "Full", 81, ""]), "lists Rival twice"),
        (figures(["Rival", "", 80, "test subject"], ["RIVAL", "SMIC", 81, ""]), "fill in all of them"),
        (figures(["Rival", "", 180, ""]), "not a score"),
        (figures(["Rival", "", 80, ""]).rename(columns={"Epoch": "epcoh"}), "did you mean 'epoch'"),
    ],
)
def test_a_reported_row_that_fits_nothing_is_refused(reported, message):
    with pytest.raises(UserError, match=message):
        paper_table(answers("smic", "samm"), reported)


@pytest.mark.parametrize("make", [paper_table, score_table])
def test_a_reported_figure_stands_beside_its_own_clips_or_apart(make):
    reported = figures(["Rival", "", 71.5, ""], ["Rival", "SMIC", 62.5, ""], ["Rival", "SAMM", 53.5, ""])
    beside, apart = map(repr, make(answers("smic"), reported))
    assert "62.5" in beside and "71.5" not in beside and "71.5" in apart and "53.5" in apart
    two_runs = answers("smic", "samm").assign(data=lambda rows: rows["dataset"])
    assert ["71.5" in repr(table) for table in make(two_runs, reported[:1])] == [False, False, True]


def test_two_sources_that_disagree_are_both_shown(tmp_path):
    for name, figure in [("first.csv", 60), ("second.csv", 70)]:
        figures(["Rival", "", figure, ""]).to_csv(tmp_path / name)
    (table,) = paper_table(answers("lab"), sorted(tmp_path.iterdir()))
    assert table.numbers.iloc[1:, 0].to_dict() == {
        "Rival, in first.csv (reported)": 60,
        "Rival, in second.csv (reported)": 70,
    }


def test_shipped_figures_come_back_from_their_own_dataframe():
    shipped = published(["madfn-table-4", "later-scores"])
    pd.testing.assert_frame_equal(published(shipped), shipped, check_dtype=False)


def test_reported_figures_in_a_column_for_each_dataset_are_refused(tmp_path):
    (file := tmp_path / "theirs.csv").write_text("method,uf1,SMIC UF1\ntheirs,70,65\n")
    for source in (file, pd.read_csv(file)):
        with pytest.raises(UserError, match="figures under 'SMIC UF1'"):
            published(source)
