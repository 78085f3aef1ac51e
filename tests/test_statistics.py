import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.metrics import f1_score

from mer_core.evaluation import statistics
from mer_core.evaluation.metrics import tally
from mer_core.reporting import audit
from mer_core.reporting.score_tables import class_table, score_table


def results_of(variant, skill, subjects=8, seeds=1):
    labels = np.tile(list("aaabbc"), subjects * seeds)
    rng = np.random.default_rng(list(variant.encode()))
    rows = pd.DataFrame(
        itertools.product(range(seeds), range(subjects), range(6)), columns=["seed", "subject", "clip"]
    )
    predicted = np.where(rng.random(len(labels)) < skill, labels, rng.choice(list("abc"), len(labels)))
    return rows.assign(
        dataset="d", label=labels, predicted=predicted, variant=variant, run_on="D", reported_as=""
    )


def uf1(rows):
    return f1_score(rows["label"], rows["predicted"], average="macro")


def test_the_interval_is_a_plain_jackknife_on_the_logit_scale():
    rows = pd.concat([results_of("x", 0.9).query("subject < 4"), results_of("x", 0.1).query("subject >= 4")])
    left_out = special.logit([uf1(rows[rows["subject"] != subject]) for subject in range(8)])
    error = np.sqrt(7 / 8 * ((left_out - left_out.mean()) ** 2).sum())
    expected = special.expit(stats.t.interval(0.95, 7, special.logit(uf1(rows)), error))
    np.testing.assert_allclose(statistics.intervals(tally(rows))[2], expected)


def test_a_perfect_score_still_has_an_interval():
    low, high = statistics.intervals(tally(results_of("x", 1)))[0]
    assert 0.8 < low < 0.95 and high == 1


def test_subjects_who_score_almost_alike_do_not_shrink_the_interval_below_the_binomial_one():
    counts = np.tile([[3.0, 1], [0, 3]], (6, 1, 1, 1))
    counts[0] = counts[0, :, ::-1, ::-1]
    wilson = stats.binomtest(36, 42).proportion_ci(method="wilson")
    np.testing.assert_allclose(statistics.intervals(counts), [wilson] * 3, atol=0.02)


def test_the_paired_test_counts_every_swap():
    a, b = results_of("a", 0.8, subjects=6), results_of("b", 0.3, subjects=6)
    gaps = []
    for swaps in itertools.product([False, True], repeat=6):
        swap = np.repeat(swaps, 6)
        first, second = (
            one.assign(predicted=np.where(swap, other["predicted"], one["predicted"]))
            for one, other in [(a, b), (b, a)]
        )
        gaps.append(uf1(first) - uf1(second))
    found = statistics.paired_test(tally(a), tally(b))
    assert (found.uf1, found.p) == pytest.approx((gaps[0], np.mean(np.abs(gaps) >= abs(gaps[0]) - 1e-9)))
    assert statistics.paired_test(tally(a), tally(a)).p == 1


def test_holm():
    assert statistics.holm([0.04, 0.01, 0.03, 0.6]).tolist() == pytest.approx([0.09, 0.04, 0.09, 0.6])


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
        return next(iter(tables.frames.values()))["Measured"], next(iter(tables.notes.values()))

    frame, note = table(14)
    assert "“poor” is worse; no other row differs detectably" in note and "2 comparisons" in note
    assert frame.loc["chance"].tolist()[:3] == ["33.3", "33.3", "31.9"]  # F1 of 2/5, 1/3 and 2/9
    assert frame.loc["majority class", "Accuracy"].startswith("50.0 (") and "±" in frame.loc["full", "UF1"]
    assert "so few subjects cannot show" in table(6)[1]
    assert "picked on the test folds" in table(14, sweep=True)[1]


def test_scores_by_class():
    rows = results_of("x", 0.5)
    (table,) = class_table(rows).frames.values()
    np.testing.assert_allclose(table["F1"], 100 * f1_score(rows["label"], rows["predicted"], average=None))


def test_the_leak_takes_each_folds_own_best_epoch():
    right, wrong = np.eye(2), 1 - np.eye(2)
    np.testing.assert_array_equal(audit.best_epochs(np.array([[right, wrong], [wrong, right]])), 2 * right)


def test_the_best_of_several_guesses_has_its_closed_form():
    one_clip_each = np.tile(np.eye(3), (40, 1))
    assert audit.best_guesses(one_clip_each, 4)[0] == pytest.approx(1 - (2 / 3) ** 4, abs=0.015)


def test_accuracies_as_whole_clips():
    assert [
        audit.whole_clips(*pair) for pair in [(82.11, 246), (77.21, 136), (78.04, 164), (82.11, 145)]
    ] == [202, 105, 128, None]
