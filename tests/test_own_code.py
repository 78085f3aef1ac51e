"""Whatever a user's code reads or keeps, no fold is stale and none learns from another."""

import copy
import functools
import importlib
import sys
from dataclasses import replace
from types import ModuleType

import numpy as np
import pytest
import torch
import trees
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, LeaveOneGroupOut, cross_val_predict
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC
from torch import nn

from mer_core import (
    Custom,
    Flow,
    NetworkMethod,
    Stored,
    Units,
    UserError,
    empty_store,
    evaluate,
    fold_models,
    load_model,
    open_dataset,
    train,
)
from mer_core.lab.run import execution
from mer_core.lab.run.own_code import own_key

pytestmark = pytest.mark.usefixtures("empty_store")


def noise(folder, name="noise", seed=0, **arrays):
    inputs = np.random.default_rng(seed).normal(size=(24, 3, 8, 8)).astype(np.float32)
    arrays = {"x": inputs, "label": np.arange(24) % 2, "subject": np.arange(24) // 8} | arrays
    np.savez(folder / f"{name}.npz", **arrays)
    return open_dataset(folder / f"{name}.npz")


def raw(clip):
    return clip.precomputed


def linear(classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(192, classes))


def run(method, dataset):
    """The probabilities, and how many folds were trained for them."""
    results = evaluate(method, dataset, workers=0)
    return results["p_0"].to_numpy(), results.attrs["notes"].trained


def readers(file):
    """Methods that read one number from a file, each in another place."""

    def number():
        return float(file.read_text())

    def network(classes):
        made = linear(classes)
        nn.init.constant_(made[1].bias[:1], number())
        return made

    def loss(logits, targets):
        return nn.functional.cross_entropy(logits, targets, label_smoothing=number())

    def schedule(done):
        return 1 if done < 0.5 else number()

    scaled = make_pipeline(FunctionTransformer(lambda x: x * number()), PCA(12), LogisticRegression())
    return {
        "network": Custom(model=network, sees=raw, epochs=2),
        "loss": Custom(model=linear, sees=raw, epochs=2, loss=loss),
        "late in the schedule": Custom(model=linear, sees=raw, epochs=6, schedule=schedule),
        "input": Custom(model=linear, sees=lambda clip: clip.precomputed + number(), epochs=2),
        "estimator that needs many clips": Custom(model=scaled, sees=raw),
    }


@pytest.mark.parametrize("place", readers(None))
def test_a_replaced_file_trains_again_and_the_same_file_does_not(place, tmp_path):
    dataset, method = noise(tmp_path), readers(file := tmp_path / "number")[place]
    file.write_text("0.1")
    first, _ = run(method, dataset)
    assert run(method, dataset)[1] == 0
    file.write_text("0.9")
    with empty_store():
        right, _ = run(method, dataset)
    assert not np.array_equal(first, right)
    np.testing.assert_array_equal(run(method, dataset)[0], right)


def test_a_functions_attribute_counts_and_a_variable_named_like_a_layer_does_not():
    source = "def build(network):\n    return network.features, build.width\nbuild.width = {}\nfeatures = {}"

    def key(width, features):
        exec(source.format(width, features), names := {"__name__": "a_cell"})
        return own_key(names["build"])

    assert key(1, 1) == key(1, 2) != key(2, 1)


def test_finding_the_key_leaves_the_callers_random_streams_alone(tmp_path):
    dataset, method = noise(tmp_path), Custom(model=linear, sees=raw, epochs=1)
    run(method, dataset)
    torch.manual_seed(5), np.random.seed(5)
    expected = torch.rand(1).item(), np.random.rand()
    torch.manual_seed(5), np.random.seed(5)
    with torch.no_grad():
        assert run(method, dataset)[1] == 0
    assert (torch.rand(1).item(), np.random.rand()) == expected


HOLDERS = """
import threading
from torch import nn
lock = threading.Lock()
backbone = nn.Linear(192, 2)
class Holder(nn.Module):
    def __init__(self, classes):
        super().__init__()
        with lock:
            self.backbone = backbone
    def forward(self, x):
        return self.backbone(x.flatten(1))
"""


def test_each_fold_gets_its_own_copy_of_a_network_that_was_made_outside(tmp_path):
    exec(HOLDERS, cell := {"__name__": "a_cell"})
    dataset, before = noise(tmp_path), copy.deepcopy(cell["backbone"])
    fresh = Custom(
        model=lambda classes: nn.Sequential(nn.Flatten(), copy.deepcopy(before)), sees=raw, epochs=9
    )
    held = fresh.but(model=cell["Holder"])
    np.testing.assert_allclose(run(held, dataset)[0], run(fresh, dataset)[0], atol=1e-6)
    first, second, _ = (model.network for model in fold_models(held, dataset, workers=0))
    assert type(first) is cell["Holder"] and not first.backbone.weight.equal(second.backbone.weight)
    assert cell["Holder"](2).backbone is cell["backbone"] and cell["backbone"].weight.equal(before.weight)


def test_a_network_that_an_installed_package_keeps_is_not_trained_on(tmp_path, monkeypatch):
    package = ModuleType("installed")
    package.network = linear(2)
    monkeypatch.setitem(sys.modules, "installed", package)
    with pytest.raises(UserError, match="trained in an earlier fold"):
        run(Custom(model=lambda classes: sys.modules["installed"].network, sees=raw), noise(tmp_path))


def test_a_model_that_has_seen_the_test_subjects_is_no_starting_point(tmp_path):
    dataset, others = noise(tmp_path), noise(tmp_path, "others", seed=1)
    train(Custom(model=linear, sees=raw, epochs=1), dataset, workers=0).save(tmp_path / "parent.mer")
    head = load_model(tmp_path / "parent.mer", Custom(model=linear, sees=raw)).network[1]
    tuned = Custom(model=lambda classes: nn.Sequential(nn.Flatten(), head), sees=raw, epochs=1)
    with pytest.raises(UserError, match="trained on 3 of the test subjects"):
        run(tuned, dataset)
    assert run(tuned, others)[1] == 3


@pytest.mark.parametrize("place", ["network", "input", "stored input", "cached input"])
def test_nor_is_one_that_the_method_loads_by_itself(place, tmp_path):
    dataset, parent = noise(tmp_path), Custom(model=linear, sees=raw, epochs=1)
    train(parent, dataset, workers=0).save(file := tmp_path / "parent.mer")

    def network(classes):
        made = linear(classes)
        made.load_state_dict(load_model(file, parent).network.state_dict())
        return made

    def answers(clip):
        return list(load_model(file, parent).predict(clip).values())

    @functools.cache
    def loaded_once():
        return load_model(file, parent)

    def cached_answers(clip):
        return list(loaded_once().predict(clip).values())

    inputs = {"input": answers, "stored input": Stored(answers), "cached input": cached_answers}
    methods = {name: Custom(model=LogisticRegression(), sees=each) for name, each in inputs.items()}
    methods["network"] = parent.but(model=network)
    for _ in range(2):  # the second time, inputs are stored and caches are full
        with pytest.raises(UserError, match="trained on 3 of the test subjects"):
            run(methods[place], dataset)
    assert run(methods[place], noise(tmp_path, "others", seed=1))[1] == 3


@pytest.mark.parametrize(
    "estimator",
    [
        SVC(kernel="linear", decision_function_shape="ovo"),
        NearestCentroid(),
        FixedThresholdClassifier(LogisticRegression(), threshold=0.1),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_an_estimator_is_scored_on_its_own_decisions(estimator, tmp_path):
    labels = np.arange(24) % (2 if isinstance(estimator, FixedThresholdClassifier) else 3)
    dataset = noise(tmp_path, label=labels)
    features = np.stack([clip.precomputed.ravel() for clip in dataset])
    labels, people = zip(*[(clip.label, clip.subject) for clip in dataset], strict=True)
    expected = cross_val_predict(estimator, features, np.array(labels), groups=people, cv=LeaveOneGroupOut())
    results = evaluate(Custom(model=estimator, sees=raw), dataset, workers=0).set_index("clip")
    assert list(results.loc[[clip.name for clip in dataset], "predicted"]) == list(expected)


def test_a_model_is_refused_if_its_weights_do_not_hold_all_of_it(tmp_path):
    class Projecting(nn.Module):
        def __init__(self, classes, registered):
            super().__init__()
            self.head, projection = nn.Linear(8, classes), torch.randn(192, 8)
            self.projection = nn.Buffer(projection) if registered else projection

        def forward(self, x):
            return self.head(x.flatten(1) @ self.projection)

    dataset, method = noise(tmp_path), Custom(model=Projecting, sees=raw, epochs=1, registered=True)
    assert "projection" in train(method, dataset, workers=0).weights
    with pytest.raises(UserError, match="register_buffer"):
        train(method.but(registered=False), dataset, workers=0)


def test_a_value_set_on_a_module_that_is_imported_from_its_file_is_refused(tmp_path, monkeypatch):
    (tmp_path / "own_config.py").write_text("DROPOUT = 0.0")
    monkeypatch.syspath_prepend(tmp_path)

    def network(classes):
        from own_config import DROPOUT

        return nn.Sequential(nn.Dropout(DROPOUT), linear(classes))

    dataset, method = noise(tmp_path), Custom(model=network, sees=raw, epochs=1)
    assert train(method, dataset, workers=0).network[0].p == 0
    (tmp_path / "own_config.py").write_text("DROPOUT = 0.25")
    assert train(method, dataset, workers=0).network[0].p == 0.25
    importlib.import_module("own_config").DROPOUT = 0.5
    with pytest.raises(UserError, match=r"own_config\.DROPOUT is not what its file says"):
        run(method, dataset)
    del sys.modules["own_config"]


def test_shared_arrays_cannot_be_changed(tmp_path):
    dataset, filmed = noise(tmp_path), open_dataset(trees.table(tmp_path / "filmed"))
    model = train(Custom(model=linear, sees=raw, epochs=1), dataset, workers=0)
    for array in (dataset[0].precomputed, next(filmed[0].crops()), model.weights["1.bias"]):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


def test_a_transformed_clip_gets_an_input_of_its_own(tmp_path):
    dataset, method = noise(tmp_path), Custom(model=linear, sees=Flow(size=8, standardised=False), epochs=1)
    flipped = dataset.transform(lambda clip: replace(clip, precomputed=-clip.precomputed), "flipped")
    plain, changed = (fold_models(method, each, workers=0)[0].held_out_inputs for each in (dataset, flipped))
    np.testing.assert_array_equal(changed, -plain)


def test_a_transform_must_return_clips_with_their_own_footage(tmp_path):
    dataset = open_dataset(trees.table(tmp_path))
    assert dataset.transform(lambda clip: clip.only([0, 2, 4]), "thinned")[0].length == 3
    with pytest.raises(UserError, match="cannot replace a clip's footage"):
        dataset.transform(lambda clip: replace(clip, footage=dataset[0].footage), "swapped")
    with pytest.raises(UserError, match="returns a clip"):
        dataset.transform(lambda clip: None, "nothing")


def test_a_function_runs_once_a_run_or_if_stored_once_for_each_subject(tmp_path):
    log = tmp_path / "calls"

    def noting(clip):
        with log.open("a") as stream:
            stream.write(".")
        return clip.precomputed + int(clip.subject)

    def calls(sees, dataset):
        log.write_text("")
        evaluate(
            {a: Custom(model=LogisticRegression(alpha=a), sees=sees) for a in (1, 2)}, dataset, workers=0
        )
        return len(log.read_text())

    dataset = noise(tmp_path)
    assert [calls(sees, dataset) for sees in (noting, noting, Stored(noting), Stored(noting))] == [
        24,
        24,
        24,
        0,
    ]
    assert calls(Stored(noting), noise(tmp_path, subject=[1, *np.arange(1, 24) // 8])) == 1


def test_a_function_gets_annotated_units_only_as_an_oracle_with_its_control(tmp_path):
    dataset = noise(tmp_path, action_units=["4", "12"] * 12)
    method = Custom(model=LogisticRegression(), sees=lambda clip: [4 in (clip.units or ())])
    with pytest.raises(UserError, match="marks the method as an oracle"):
        run(method, dataset)
    results = evaluate(method.but(sees=[method.sees, Units(units="annotated")]), dataset, workers=0)
    assert set(results["variant"]) == {"LogisticRegression", "au-only"} and results["oracle"].all()


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"optimiser": torch.optim.AdamW, "learning_rate": 0.001}, "learning_rate"),
        ({"loss": nn.functional.cross_entropy, "balanced": True}, "balanced"),
        ({"step": print, "balanced": False}, "balanced"),
        ({"model": LogisticRegression(), "epochs": 3}, "epochs"),
        ({"model": LogisticRegression(), "learning_rate": 0.1}, "learning_rate"),
        ({"arguments": {"width": 3}}, "width"),
    ],
)
def test_a_setting_that_could_have_no_effect_is_refused(settings, named):
    with pytest.raises(UserError, match=named):
        Custom(model=linear).but(**settings)


def test_an_estimator_takes_a_setting_whose_name_we_also_use(tmp_path):
    method, dataset = Custom(model=GradientBoostingClassifier(n_estimators=3), sees=raw), noise(tmp_path)
    by_hand = method.but(model=GradientBoostingClassifier(n_estimators=3, learning_rate=0.7))
    np.testing.assert_array_equal(run(method.but(learning_rate=0.7), dataset)[0], run(by_hand, dataset)[0])


def test_clips_to_pretrain_on_are_refused_by_methods_that_do_not_pretrain(tmp_path):
    dataset = noise(tmp_path).pretrained_on(noise(tmp_path, "others", seed=1, subject=np.arange(24) + 10))
    for work in (evaluate, train, fold_models):
        with pytest.raises(UserError, match="pretrained_on has no effect on flow-svm"):
            work("flow-svm", dataset)


def test_the_command_gives_a_setting_to_the_model_first_and_refuses_one_for_another_method(mer, tmp_path):
    noise(tmp_path)
    (tmp_path / "my.py").write_text(
        "def build(classes, stack=1):\n    raise ValueError(f'stack is {stack}')\n"
    )
    command = "evaluate", tmp_path / "noise.npz", "--workers", 0, "--method"
    assert "stack is 4" in mer(*command, f"{tmp_path}/my.py:build", "--set", "stack=4", status=2).stderr
    for setting in ("madfn.epochs=3", "baselines.ststnet.epochs=3", "pretrain_on=others"):
        assert "has no effect on flow-svm" in mer(*command, "flow-svm", "--set", setting, status=2).stderr


def test_batch_norm_never_gets_a_batch_of_one(tmp_path):
    def normed(classes):
        return nn.Sequential(linear(4), nn.BatchNorm1d(4), nn.Linear(4, classes))

    assert run(Custom(model=normed, sees=raw, epochs=1, batch_size=5), noise(tmp_path))[1] == 3


def test_a_wrong_layer_shape_ends_in_a_few_lines(tmp_path):
    class Wrong(nn.Linear):
        def forward(self, x):
            return super().forward(x.flatten(1))

    with pytest.raises(UserError, match=r"(?s)cannot be multiplied.*in forward.*folds are kept") as caught:
        run(Custom(model=lambda classes: Wrong(5, classes), sees=raw), noise(tmp_path))
    assert len(str(caught.value).splitlines()) <= 5


def dilated(classes, dilations=(1, 1), activation=nn.ReLU, gain=1.0):
    convolutions = [nn.Conv2d(3, 3, 3, dilation=each, padding="same") for each in dilations]
    return nn.Sequential(*convolutions, activation(), nn.LeakyReLU(gain), linear(classes))


class Dilated(NetworkMethod):
    dilations: tuple[int, ...] = (1, 1)

    @property
    def inputs(self):
        return Flow(size=8)

    def network(self, classes):
        return dilated(classes, self.dilations)


@pytest.mark.parametrize("seed", range(4))
def test_a_saved_model_comes_back_with_its_arguments(seed, tmp_path):
    rng, dataset = np.random.default_rng(seed), noise(tmp_path)
    changes = {"dilations": tuple(rng.integers(1, 4, 2).tolist()), "epochs": int(rng.integers(1, 4))}
    for method in (Custom(model=dilated, sees=raw), Dilated()):
        (model := train(method.but(**changes), dataset, workers=0)).save(tmp_path / "first.mer")
        load_model(tmp_path / "first.mer", method).save(tmp_path / "second.mer")
        loaded = load_model(tmp_path / "second.mer", method)
        assert loaded.method.settings() == model.method.settings()
        assert loaded.predict(dataset[0]) == model.predict(dataset[0])


@pytest.mark.parametrize("filmed", [False, True])
def test_a_saved_model_refuses_other_inputs_or_another_network(filmed, tmp_path):
    dataset = open_dataset(trees.table(tmp_path / "filmed")) if filmed else noise(tmp_path)
    method = Custom(model=dilated, sees=lambda clip: Flow(size=8)(clip), activation=nn.Tanh, epochs=1)
    train(method, dataset, workers=0).save(file := tmp_path / "model.mer")
    assert load_model(file, method.but(sees=lambda rewritten: Flow(size=8)(rewritten) * 1)).classes
    for other, message in [
        (method.but(sees=lambda clip: Flow(size=8)(clip)[::-1]), "other inputs"),
        (method.but(activation=nn.ReLU), "does not answer as it did"),
        (method.but(arguments={}), "argument activation"),
    ]:
        with pytest.raises(UserError, match=message):
            load_model(file, other)


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_a_jobs_memory_limit_counts(line, file, tmp_path):
    for name, text in {"proc/self/cgroup": line, f"sys/fs/cgroup/{file}": "2000000\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    assert execution._memory_bytes(tmp_path) == 2_000_000
