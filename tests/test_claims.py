"""Contrasts, verdicts and the ledger, and how far a row is its paper's."""

import numpy as np
import pandas as pd
import pytest
import trees
from scipy import stats
from test_statistics import corrected_jackknife, on_casme2, results_of, uf1

from mer_core import Claim, DualBranch, Ledger, Madfn, Ststnet, UserError, contrast, paper_table, score_table


def test_an_interaction_has_the_plain_jackknifes_interval():
    weights = {"both": 1, "first": -1, "second": -1, "neither": 1}
    results = pd.concat(results_of(name, 0.9 if name == "both" else 0.3, 12) for name in weights)

    def effect(rows):
        return sum(weight * uf1(rows[rows["variant"] == name]) for name, weight in weights.items())

    error = corrected_jackknife([effect(results[results["subject"] != each]) for each in range(12)])
    expected = [effect(results), *stats.t.interval(0.95, 11, effect(results), error)]
    np.testing.assert_allclose(contrast(results, weights)[["effect", "low", "high"]].iloc[0] / 100, expected)


def test_gains_on_other_clips_are_matched_by_subject_and_scores_on_them_are_refused():
    weights = {"early": 1, "early control": -1, "late": -1, "late control": 1}
    results = pd.concat(
        results_of(name, 0.9 if name == "early" else 0.3, 12).query(
            "subject < 9" if "early" in name else "subject > 2"
        )
        for name in weights
    )

    def effect(rows):
        return sum(weight * uf1(rows[rows["variant"] == name]) for name, weight in weights.items())

    error = corrected_jackknife([effect(results[results["subject"] != each]) for each in range(12)])
    found = contrast(results, weights).iloc[0]
    assert found["high"] - found["effect"] == pytest.approx(100 * stats.t.ppf(0.975, 11) * error)
    with pytest.raises(UserError, match="different clips"):
        contrast(results, {"early": 1, "late": -1})
    unlike = results.assign(held_out=np.where(results["variant"] == "early", "dataset", "subject"))
    with pytest.raises(UserError, match="held out different things"):
        contrast(unlike, weights)


def test_a_contrast_of_two_is_their_tables_gap():
    results = pd.concat([results_of("a", 0.8), results_of("b", 0.4).assign(ours=True)])
    found, row = (
        contrast(results, {"b": 1, "a": -1}).iloc[0],
        score_table(results, against="a")[0].numbers.iloc[1],
    )
    assert [found["effect"], found["high"] - found["effect"], found["p"]] == pytest.approx(
        row[["uf1_gap", "uf1_gap_margin", "p"]].tolist(), abs=1e-4
    )
    with pytest.raises(UserError, match="unknown variant 'c'"):
        contrast(results, {"a": 1, "c": -1})


@pytest.mark.parametrize(
    ("low", "high", "options", "verdict"),
    [
        (1, 9, {}, "supported"),
        (-9, -1, {}, "contradicted"),
        (-1, 9, {"reported": {"A": 12, "B": 5}}, "too few people to say"),
        (-1, 4, {"reported": {"A": 12, "B": 5}}, "too few people to say, smaller than reported"),
        (0.2, 0.9, {"below": 1}, "supported"),
        (0.2, 1.1, {"below": 1}, "too few people to say"),
        (5, 9, {"below": 0}, "contradicted"),
    ],
)
def test_a_verdict_follows_the_interval_and_synthetic_data_gets_none(low, high, options, verdict):
    effects = pd.DataFrame({"data": ["real", "drawn"], "synthetic": [False, True]})
    claim = Claim(
        "<b>It helps", "A test", effects.assign(effect=(low + high) / 2, low=low, high=high), **options
    )
    ledger = Ledger("Claims", [claim])
    assert ledger.table().numbers["verdict"].tolist() == [verdict, "no verdict on synthetic data"]
    assert "&lt;b&gt;It helps" in ledger._repr_html_()


def test_a_contrast_between_two_guessers_says_so():
    results = pd.concat(results_of(name, 0, 14) for name in "ab")
    assert "neither side is above chance" in repr(
        Ledger("", [Claim("", "", contrast(results, {"a": 1, "b": -1}))])
    )


@pytest.mark.parametrize("size", [32, 112])
def test_one_wide_branch_is_as_large_as_two(size):
    two, one = (
        trees.count_parameters(DualBranch(size=size, **each).network())
        for each in ({}, {"branches": 1, "width": 2**0.5})
    )
    assert one == pytest.approx(two, rel=0.02)


def test_the_probe_names_people_only_from_images_that_hold_them():
    (is_named,) = trees.notebook_functions("19-claims", "is_named")
    rng, people = np.random.default_rng(0), np.arange(200) % 10
    noise = rng.normal(size=(200, 20))
    assert is_named(noise + 3 * rng.normal(size=(10, 20))[people], people).all()
    assert is_named(noise, people).mean() < 0.2


@pytest.mark.parametrize(
    ("method", "is_the_papers"),
    [
        (DualBranch(batch_size=8, cbam=False), True),
        (DualBranch(epochs=10), False),
        (DualBranch(align=True), False),
        (Madfn(epochs=10, fusion="sum"), True),
        (Madfn(onset_epochs=0), False),
        (Madfn(size=96), False),
        (Ststnet(epochs=1), False),
    ],
)
def test_a_row_is_the_papers_as_far_as_the_paper_says(method, is_the_papers):
    assert method.as_published == is_the_papers


def test_beside_a_reported_figure_a_row_names_what_we_chose():
    choices = DualBranch(batch_size=8).our_choices
    assert "batch_size 8" in choices and "epochs" not in choices and "imagenet True" in Madfn().our_choices
    rows = on_casme2("neither").assign(our_choices=choices)
    for table in (score_table, paper_table):
        assert f"For “neither” we chose {choices}" in table(rows, "dual-branch-table-3")[0].note
