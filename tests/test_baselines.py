import itertools

import cv2
import numpy as np
import pytest
from scipy.special import softmax
from sklearn.svm import SVC
from trees import count_parameters

from mer_core import (
    Flow,
    FlowSvm,
    KeyFrames,
    Resampled,
    Study,
    TrainingSet,
    UserError,
    evaluate,
    load_params,
    open_dataset,
    scores,
)
from mer_core.face.descriptors import bi_woof, lbp_top
from mer_core.face.flow import flows_from_first, with_strain
from mer_core.methods.flow_best import _Kernels
from mer_core.methods.registry import METHODS
from mer_core.models.flow_networks import OffApexNet, StstNet


def test_lbp_top_equals_a_plain_count():
    frames, ring = (
        np.random.default_rng(0).integers(0, 5, (4, 6, 6)),
        [(-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1)],
    )
    uniform = [
        code for code in range(256) if sum(a != b for a, b in itertools.pairwise(f"{code:08b}" * 2)) <= 4
    ]
    assert len(uniform) == 58
    expected = np.zeros((3, 4, 59))
    for (plane, axes), point in itertools.product(
        enumerate([[1, 2], [0, 2], [0, 1]]), itertools.product((1, 2), range(1, 5), range(1, 5))
    ):
        code = sum(
            int(frames[tuple(point - np.array(step) @ np.eye(3, dtype=int)[axes])] >= frames[point]) << bit
            for bit, step in enumerate(ring)
        )
        expected[
            plane, 2 * (point[1] > 2) + (point[2] > 2), uniform.index(code) if code in uniform else 58
        ] += 1 / 8
    np.testing.assert_allclose(lbp_top(frames, 2), expected)


def test_bi_woof_weighs_by_magnitude_and_strain():
    field, expected = np.zeros((3, 4, 4)), np.zeros((4, 8))
    field[:, 0, 3], expected[1, 2] = (0, 3, 8), 3 * 8 / 4
    np.testing.assert_allclose(bi_woof(field, 2, 8), expected)


def test_flow_and_strain_have_their_known_values():
    image = cv2.normalize(
        cv2.GaussianBlur(np.random.default_rng(0).random((64, 64)), (0, 0), 2),
        None,
        0,
        255,
        cv2.NORM_MINMAX,
        cv2.CV_8U,
    )
    (flow,) = flows_from_first(np.stack([image, np.roll(image, (-1, 2), (0, 1))]))
    np.testing.assert_allclose(np.median(flow, axis=(0, 1)), [2, -1], atol=0.05)
    y, x = np.mgrid[:5, :5]
    np.testing.assert_allclose(
        with_strain(np.dstack([0.3 * x + 0.2 * y, 0.4 * y]))[..., 2], np.sqrt(0.09 + 0.16 + 0.02)
    )


def test_network_sizes():
    assert count_parameters(StstNet(3)) == 16 * 28 + 32 + 401 * 3
    assert count_parameters(OffApexNet(3)) == 2 * (6 * 26 + 16 * 151) + 1569 * 1024 + 1025 * 1024 + 1025 * 3


def test_flow_bests_kernels_are_kernels_and_ignore_mirroring():
    flow = np.random.default_rng(0).normal(size=(6, 3, 28, 28))
    mirrored = flow[..., ::-1] * np.array([-1, 1, 1])[:, None, None]
    for kernel, twin in zip(*(_Kernels(flow)(each).values() for each in (flow, mirrored)), strict=True):
        np.testing.assert_allclose([kernel.T, twin], [kernel, kernel], atol=1e-9)
        assert np.linalg.eigvalsh(kernel).min() > 0


@pytest.mark.parametrize("classes", [2, 3, 5])
def test_the_svm_as_arrays_scores_as_scikit_learns_does(classes):
    x, y = np.random.default_rng(0).normal(size=(60, 2, 3)), np.minimum(np.arange(40) % 6, classes - 1)
    (predictor,) = FlowSvm(c=2).fit(TrainingSet(x[:40], y, classes, 0), "cpu")
    margins = (
        SVC(C=2, class_weight="balanced").fit(x[:40].reshape(40, 6), y).decision_function(x.reshape(60, 6))
    )
    expected = softmax(margins if classes > 2 else np.outer(margins, [0, 1]), axis=1)
    np.testing.assert_allclose(predictor(x), expected, atol=1e-3)  # libsvm's own tolerance


def test_input_shapes(demo):
    clip = open_dataset(demo / "smic")[0]
    shapes = [
        inputs(clip).shape
        for inputs in (
            Flow(),
            KeyFrames(size=16),
            KeyFrames(size=16, colour=True),
            Resampled(size=8, length=5, colour=True),
        )
    ]
    assert shapes == [(3, 28, 28), (3, 16, 16), (9, 16, 16), (3, 5, 8, 8)]


@pytest.mark.parametrize("name", ["bi-woof", "off-apexnet", "ststnet", "flow-svm", "flow-best"])
def test_flow_methods_learn_the_demo_from_frames_and_from_precomputed_flow(demo, tmp_path, name):
    dataset, method = open_dataset(demo / "smic"), load_params("demo").method(name)
    x = np.stack([Flow(standardised=False)(clip) for clip in dataset])
    np.savez(
        tmp_path / "flow.npz",
        x=x,
        label=[clip.label for clip in dataset],
        subject=[clip.subject for clip in dataset],
    )
    assert (
        min(scores(evaluate(method, each))["uar"] for each in (dataset, open_dataset(tmp_path / "flow.npz")))
        > 0.6
    )


def test_precomputed_inputs_that_are_not_flow_are_refused(tmp_path):
    np.savez(tmp_path / "x.npz", x=np.arange(8).reshape(2, 4), label=["a", "b"], subject=[1, 2])
    with pytest.raises(UserError, match="three channels"):
        evaluate("flow-svm", open_dataset(tmp_path / "x.npz"))


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_twenty_label_shuffles_score_at_chance(demo, name):
    """Trained long enough to fit their training clips, so that a leak would show."""
    small = {
        "dual_branch": {"size": 16, "epochs": 12, "batch_size": 8},
        "directed": {"epochs": 6, "batch_size": 8},
        "madfn": {"epochs": 10, "encoder_rate": 0.003},
        "baselines": {"ststnet": {"epochs": 20}, "off_apexnet": {"epochs": 5}},
    }
    study = Study(load_params("smoke", small, {"data": [demo / "casme2"], "keep": {"variants": []}}))
    (dataset,), copies = study.datasets, []
    for seed in range(20):
        labels = np.random.default_rng(seed).permutation([clip.label for clip in dataset])
        copies.append(dataset.relabel(dict(zip(dataset, labels, strict=True)).get, f"shuffle {seed}"))
    assert scores(study.evaluate(name, copies))["uar"].mean() <= 1 / 3 + 0.04
