import itertools
import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import trees
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import f1_score

from mer_core import (
    Headline,
    UserError,
    class_table,
    paper_table,
    plot_confusion,
    score_table,
    scores,
    statistics,
)
from mer_core.metrics import tally


def results_of(variant, skill, subjects=8, seeds=1):
    labels = np.tile(list("aaabbc"), subjects * seeds)
    rng = np.random.default_rng(list(variant.encode()))
    rows = pd.DataFrame(
        itertools.product(range(seeds), range(subjects), range(6)), columns=["seed", "subject", "clip"]
    )
    predicted = np.where(rng.random(len(labels)) < skill, labels, rng.choice(list("abc"), len(labels)))
    return rows.assign(dataset="d", label=labels, predicted=predicted, variant=variant, data="D")


def on_casme2(variant):
    """Results with the counts of CASME II's clips in MEGC2019."""
    labels = ["negative"] * 88 + ["positive"] * 32 + ["surprise"] * 25
    rows = pd.DataFrame({"clip": range(145), "subject": np.arange(145) % 24, "label": labels})
    predicted = rows["label"].where(rows["clip"] % 5 > 0, "negative")
    return rows.assign(dataset="casme2", benchmark="casme2/megc", predicted=predicted, variant=variant)


def uf1(rows):
    return f1_score(rows["label"], rows["predicted"], average="macro")


def corrected_jackknife(left_out):
    count = len(left_out)
    plain = (count - 1) / count * ((np.array(left_out) - np.mean(left_out)) ** 2).sum()
    return np.sqrt(plain * (1 + count / (count - 1)))


def test_the_interval_is_a_plain_jackknife_with_nadeau_and_bengios_term():
    rows = pd.concat([results_of("x", 0.8).query("subject < 4"), results_of("x", 0.3).query("subject >= 4")])
    error = corrected_jackknife([uf1(rows[rows["subject"] != subject]) for subject in range(8)])
    np.testing.assert_allclose(
        statistics.intervals(tally(rows))[2], np.clip(stats.t.interval(0.95, 7, uf1(rows), error), 0, 1)
    )


def test_a_perfect_score_still_has_an_interval():
    low, high = statistics.intervals(tally(results_of("x", 1)))[0]
    assert 0.8 < low < 0.95 and high == 1


def test_subjects_who_score_almost_alike_do_not_shrink_the_interval_below_the_binomial_one():
    counts = np.tile([[3.0, 1], [0, 3]], (6, 1, 1, 1))
    counts[0] = counts[0, :, ::-1, ::-1]
    wilson = stats.binomtest(36, 42).proportion_ci(method="wilson")
    low, high = statistics.intervals(counts).T
    assert low == pytest.approx([wilson.low] * 3, abs=0.03) and (high >= wilson.high).all()


def test_the_gap_is_tested_by_the_same_jackknife():
    a, b = results_of("a", 0.8, subjects=6), results_of("b", 0.3, subjects=6)
    error = corrected_jackknife(
        [uf1(a[a["subject"] != each]) - uf1(b[b["subject"] != each]) for each in range(6)]
    )
    found, gap = statistics.gap(tally(a), tally(b)), uf1(a) - uf1(b)
    assert (found.value, found.p()) == pytest.approx((gap, 2 * stats.t.sf(gap / error, 5)))
    assert found.margin(tests=4) == pytest.approx(stats.t.ppf(1 - 0.05 / 8, 5) * error)
    assert statistics.gap(tally(a), tally(a)).p() == 1


@given(st.lists(st.floats(0, 1), min_size=2, max_size=6), st.integers(2, 25))
def test_p_the_intervals_the_dagger_and_the_headline_never_disagree(skills, subjects):
    results = pd.concat(results_of(f"m{at}", skill, subjects) for at, skill in enumerate(skills))
    (table,) = score_table(results, against="m0")
    runs = table.numbers.iloc[: len(skills)]
    assert ((runs["p"] < 0.05) == (runs["uf1_gap"].abs() > runs["uf1_gap_margin"])).all()
    daggers = table.frame["UF1"].iloc[: len(skills)].str.contains("†")
    assert (daggers == (runs["uf1_low"] <= table.numbers.loc["chance", "uf1"])).all()
    sentence, best = repr(Headline(results)), runs["uf1"].idxmax()
    if best != "m0" and "does best" in sentence:
        beaten = re.search(
            r"is detectable over (.*), but|over (m0|each of the others) is detectable", sentence
        )
        says_so = bool(beaten) and (beaten[1] is None or "m0" in beaten[1])
        assert says_so == (runs.loc[best, "p"] < 0.05)


def test_the_headline_compares_its_winner_with_each_other_method():
    skills = {"best": 0.9, "close": 0.85, "poor": 0.2}
    results = pd.concat(results_of(*each, 14) for each in skills.items())
    assert re.search(r"detectable over poor, but not over (close|best)\.", repr(Headline(results)))


def test_the_majority_class_is_that_of_the_other_subjects():
    rows = pd.DataFrame({"subject": list("111223"), "label": list("aaabbb"), "clip": range(6)}).assign(
        seed=0, dataset="d"
    )
    assert "".join(statistics.majority_results(rows)["predicted"]) == "bbbaaa"


def test_the_table_states_what_the_results_show():
    def table(subjects, **options):
        skills = {"full": 0.95, "same": 0.95, "poor": 0.1}
        tables = score_table(
            pd.concat(results_of(*each, subjects, seeds=2) for each in skills.items()),
            against="full",
            **options,
        )
        return tables[0].frame, tables[0].note

    frame, note = table(14)
    assert "“poor” is worse; no other row differs detectably" in note and "2 comparisons" in note
    assert frame.loc["chance"].tolist()[:3] == ["38.9", "33.3", "33.3"]  # 1/4 + 1/9 + 1/36
    assert frame.loc["majority class", "Accuracy"].startswith("50.0 (")
    assert [name for name in frame if frame[name].str.contains("±").any()] == ["UF1 gap"]
    assert float(frame.loc["poor", "UF1 s.d. over seeds"]) > 0
    assert "on these test folds" in table(14, sweep=True)[1]


def test_scores_by_class():
    rows = results_of("x", 0.5)
    table = class_table(rows)[0].frame
    np.testing.assert_allclose(table["F1"], 100 * f1_score(rows["label"], rows["predicted"], average=None))


def test_no_table_or_plot_pools_two_variants():
    runs = [results_of("good", 0.9), results_of("poor", 0.1)]
    both = pd.concat(runs)
    assert scores(both)["uf1"].tolist() == pytest.approx([uf1(rows) for rows in runs])
    assert [table.frame["Clips"].tolist() for table in class_table(both)] == [[24, 16, 8]] * 2
    assert len(plot_confusion(both)) == 2
    with pytest.raises(UserError, match="predicts a clip twice"):
        scores(both.assign(variant="one name"))
    with pytest.raises(UserError, match="did you mean 'good'"):
        score_table(both, against="godo")


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({}, ""),
        ({"synthetic": True}, "is synthetic"),
        ({"incomplete": True}, "is incomplete"),
        ({"benchmark": "casme2/five-class"}, "not those of the publication"),
        ({"as_published": False}, "published settings"),
        ({"held_out": "dataset"}, "held out datasets"),
        ({"held_out": "group", "folds": 5, "fold": np.arange(145) % 24 % 5}, "groups of subjects"),
        ({"brief": 0.2}, "cut brief"),
    ],
)
def test_a_reported_figure_stands_beside_a_measured_one_only_for_the_same_run(facts, reason):
    measured, apart = score_table(on_casme2("neither").assign(**facts), reported="dual-branch-table-3")
    assert ("58.07" in repr(measured), "58.07" in repr(apart)) == (not reason, bool(reason))
    assert reason in apart.note


@pytest.mark.parametrize("kept", ["clip > 0", "subject > 0", "label != 'surprise'"])
def test_filtered_results_no_longer_stand_beside_reported_figures(kept):
    rows = pd.concat([on_casme2("neither"), on_casme2("filtered").query(kept)])
    measured, apart = paper_table(rows, reported="dual-branch-table-3")
    assert "reported" not in repr(measured) and "not those of the publication" in apart.note


@pytest.mark.parametrize("table", [score_table, paper_table])
def test_seeds_that_hold_different_clips_are_not_averaged(table):
    with pytest.raises(UserError, match="seeds of mine hold different clips"):
        table(results_of("mine", 0.5, seeds=2).query("seed == 0 or subject > 0"))


def test_a_score_at_chance_and_a_tie_are_said_to_be_so():
    good, blind = results_of("good", 0.95, 14), results_of("blind", 0, 14)
    cells = score_table(pd.concat([good, blind]))[0].frame["UF1"]
    assert "†" in cells["blind"] and "†" not in cells["good"]
    assert "is detectable. Not detectably above chance: blind" in repr(
        Headline(pd.concat([good, blind]), ["blind"])
    )
    assert "good and twin share the best" in repr(Headline(pd.concat([good, good.assign(variant="twin")])))


def test_unequal_numbers_of_seeds_need_little_memory():
    first, second = (tally(results_of("x", 0.5, 20, seeds)) for seeds in (100, 99))
    tracemalloc.start()
    statistics.gap(first, second)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_the_audits_leak_takes_each_folds_own_best_epoch():
    (best_epochs,) = trees.notebook_functions("20-audit", "best_epochs")
    rows = pd.DataFrame({"fold": list("1122"), "epoch": [1, 2, 1, 2], "predicted": list("abba")})
    assert best_epochs(rows.assign(dataset="d", label="a"))["epoch"].tolist() == [1, 2]


def test_the_best_of_several_guesses_has_its_closed_form():
    (best_guesses,) = trees.notebook_functions("20-audit", "best_guesses")
    one_clip_each = pd.DataFrame({"dataset": "d", "subject": range(120), "label": list("abc") * 40})
    one_clip_each["fold"] = one_clip_each["subject"]
    assert best_guesses(one_clip_each, 4)["accuracy"] == pytest.approx(1 - (2 / 3) ** 4, abs=0.02)


def test_accuracies_as_whole_clips():
    (as_clips,) = trees.notebook_functions("20-audit", "as_clips", sizes={"a": [145, 246], "b": [164]})
    found = [as_clips({"accuracy": a, "dataset": b}) for a, b in [(82.11, "a"), (78.04, "b"), (82.11, "b")]]
    assert found == ["82.11: 202 of 246", "78.04: 128 of 164", "82.11: no exact count"]
