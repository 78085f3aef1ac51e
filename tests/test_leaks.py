"""However the data is given, no fit holds a held-out person or their footage.

Clips are dealt to two tables, with subjects spelt in several ways and footage sometimes used twice. A way in
must then refuse the data, or train soundly. What reaches a worker is judged against who really is who.
"""

import os
from contextlib import suppress

import pytest
import trees
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mer_core import Best, Study, UserError, evaluate, fold_models, load_params, open_dataset
from mer_core.lab.cli import main
from mer_core.lab.run.fits import Fit

SMOKE = load_params("smoke")
SPELLINGS = ["{}", "0{}", "sub0{}", "S{}", "{}.0"]
BEST = Best(candidates=[SMOKE.madfn, SMOKE.baselines.flow_svm], inner_folds=2)


def notebook(**values):
    return Study.from_notebook({"params": "smoke", **values}, paper=None)


def through_the_command(tables, subjects):
    options = ["--subjects", subjects] if subjects else []
    CliRunner().invoke(
        main, ["evaluate", *map(str, tables), "--method", "flow-svm", *options], catch_exceptions=False
    )


def pretrained_on_the_second(tables, subjects):
    return notebook(data=tables[:1], pretrain_on=[str(tables[1])], reading={"subjects": subjects})


WAYS = {
    "library": lambda tables, subjects: evaluate(SMOKE.madfn, open_dataset(tables, subjects=subjects)),
    "fold models": lambda tables, subjects: fold_models("flow-svm", open_dataset(tables, subjects=subjects)),
    "inner folds": lambda tables, subjects: evaluate(BEST, open_dataset(tables, subjects=subjects)),
    "command": through_the_command,
    "notebook": lambda tables, subjects: notebook(data=tables, reading={"subjects": subjects}).evaluate(
        "madfn"
    ),
    "pre-training": lambda tables, subjects: pretrained_on_the_second(tables, subjects).evaluate("madfn"),
}


class Planned(UserError):
    """The fits are known, and need not be trained."""


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    """Twelve takes, each also as a trimmed copy in another format."""
    folder = tmp_path_factory.mktemp("footage")
    for take in range(12):
        trees.write_frames(folder / f"{take}-whole", frames := trees.blotches(f"take {take}", 5))
        trees.write_frames(folder / f"{take}-copy", frames[1:], 7, "f{}.bmp")
    return folder


@pytest.fixture
def fits(monkeypatch):
    """Every fit that is about to be trained."""
    seen: list[Fit] = []

    def stop_before_training(planned, execution):
        if planned:
            seen.extend(planned)
            raise Planned

    monkeypatch.setattr("mer_core.lab.evaluation.train_missing", stop_before_training)
    return seen


def take_of(clip):
    return int(clip.footage.path.name.partition("-")[0])


@pytest.mark.parametrize("way", WAYS)
def test_no_way_in_puts_a_held_out_person_or_their_footage_into_a_fit(way, footage, fits):
    outcomes = set()

    @settings(max_examples=30, suppress_health_check=[HealthCheck.differing_executors])
    @given(st.data(), st.booleans(), st.booleans(), st.sampled_from([None, None, None, 0, 7]))
    def check(data, same_people, user_says_which, copied):
        person_of = {take: take // 2 % 3 if same_people else take // 2 for take in range(12)}
        rows = [
            [f"{take}-whole", data.draw(st.sampled_from(SPELLINGS)).format(take // 2 % 3 + 1), "ab"[take % 2]]
            for take in range(12)
        ]
        if copied is not None:
            rows.append([f"{copied}-copy", 9, "a"])
        header = ["path", "subject", "label", "fps", "cropped"]
        tables = [
            trees.write_sheet(footage / name, [header, *([*row, 30, "yes"] for row in own)])
            for name, own in [("first.csv", rows[:6]), ("second.csv", rows[6:])]
        ]
        fits.clear()
        with suppress(UserError):
            WAYS[way](tables, ("same" if same_people else "different") if user_says_which else None)
        outcomes.add(bool(fits))
        assert not fits or (user_says_which and copied is None)
        for fit in fits:
            tested = {person_of[take_of(sample.clip)] for sample in fit.held_out}
            training = [*fit.training, *(fit.parent.training if fit.parent else ())]
            assert tested and not tested & {person_of[take_of(sample.clip)] for sample in training}

    check()
    assert outcomes == {False, True}


def test_datasets_that_were_opened_apart_are_still_checked_together(tmp_path):
    first = trees.table(tmp_path)
    os.link(first, second := tmp_path / "again.csv")
    apart = [open_dataset(first), open_dataset(second)]
    for attempt in (lambda: evaluate("flow-svm", apart), lambda: apart[0].pretrained_on(apart[1])):
        with pytest.raises(UserError, match="would leak"):
            attempt()
