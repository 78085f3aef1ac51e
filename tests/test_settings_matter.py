"""Each setting of each built-in method changes what it predicts."""

import re
from typing import Literal, get_args, get_origin

import numpy as np
import pytest
import trees

from mer_core import UserError, evaluate, load_params, open_dataset

pytestmark = pytest.mark.slow
SMOKE = load_params("smoke")
# Two epochs, so that a schedule and the second step of every optimiser show.
METHODS = {
    name: method.but(**{key: 2 for key in ("epochs", "frame_epochs", "onset_epochs") if hasattr(method, key)})
    for name, method in SMOKE.methods().items()
    if name not in ("au-only", "madfn-units")  # these take a part of MADFN's settings
}
# These need a download or precomputed flow, and have tests of their own.
APART = ("imagenet", "precomputed_shift")
SETTINGS = [(title, name) for title, method in METHODS.items() for name, _ in method if name not in APART]


def change_as_flow(first, second):
    return np.dstack([np.float32(second) - first, np.float32(first) - second])


OTHER_VALUES = {
    "alphas": (2, 3, 4, 5, 6, 7, 8, 9),
    "band": (2, 9),
    "gains": (1, 0, 1, 0, 1),
    "pair_threshold": 0.95,
    "branches": 1,
    "halve_after": 1,
    "batch_size": 3,
    "pretraining_batch_size": 3,
    "frames_per_clip": 5,
    "backbone": "micro",
    "c": 0.05,
    "flow_function": change_as_flow,
}


def other_value(method, name):
    value, kind = getattr(method, name), type(method).model_fields[name].annotation
    if name in OTHER_VALUES:
        return OTHER_VALUES[name]
    if get_origin(kind) is Literal:
        return next(each for each in get_args(kind) if each != value)
    return not value if isinstance(value, bool) else 2 * value


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Unequal classes, and frames that all differ."""
    table = trees.table(tmp_path_factory.mktemp("data"), labels=("negative", "positive", "negative"))
    for take in table.parent.glob("take*"):
        trees.write_frames(take, trees.blotches(take.name, 8))
    return open_dataset(table)


@pytest.mark.parametrize(("title", "name"), SETTINGS)
def test_a_changed_setting_changes_the_result_or_is_refused(title, name, dataset):
    method = METHODS[title]
    try:
        variants = {"before": method, "after": method.but(**{name: other_value(method, name)})}
        results = evaluate(variants, dataset, workers=0)
    except UserError as refusal:
        assert re.search(rf"\b{name}\b", str(refusal))
        return
    before, after = (results.loc[results["variant"] == each, "p_negative"] for each in variants)
    assert not np.array_equal(before, after)
