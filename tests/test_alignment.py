"""Taking the head out: of frames, of flow, and of the accumulations that keep their direction."""

from collections import Counter
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
import trees

from mer_core import (
    Accumulation,
    Clip,
    Directed,
    DirectedAccumulation,
    Flow,
    TrainingSet,
    Units,
    align,
    clips,
    open_dataset,
)
from mer_core.accumulation import movement_and_edges
from mer_core.face.alignment import affine_terms, head_motions, without_head
from mer_core.lab.data.demo import draw_face
from mer_core.lab.data.footage import Footage
from mer_core.methods import inputs
from mer_core.training import mirror_and_shift

SIZE, LENGTH = 112, 66


def drifting(face, units, drift, strength=0.025):
    """Return frames, and each frame's true motion. `drift` is the last one's, (2, 3), in frame widths."""
    x, y = (affine_terms(2 * SIZE)[:, axis].reshape(2 * SIZE, -1) for axis in (1, 2))
    expression, rng = face.movement(units, x, 1.2 * y + 0.42) * strength, np.random.default_rng(0)
    motions, frames = np.linspace(0, 1, LENGTH)[:, None, None] * drift, []
    for at, motion in enumerate(motions):
        inverse = np.linalg.inv(np.eye(2) + 2 * motion[:, 1:])
        from_x, from_y = np.tensordot(inverse, np.stack([x, y]) - 2 * motion[:, :1, None], axes=1)
        right, down = expression * np.sin(np.pi * at / LENGTH) ** 2
        frame = face.sample(from_x - right, 1.2 * from_y + 0.42 - down)[..., 1]
        frames.append(
            cv2.resize(frame, (SIZE, SIZE), interpolation=cv2.INTER_AREA) + rng.normal(0, 1, (SIZE, SIZE))
        )
    return np.stack(frames).round().clip(0, 255).astype(np.uint8), motions


def clip_of(frames):
    return Clip("own", "1", "take", "", 200, apex=LENGTH // 2, footage=Footage.of(np.stack(frames)))


@pytest.mark.parametrize("seed", range(4))
def test_a_known_drift_under_a_moving_mouth_is_found_to_a_tenth_of_a_pixel(seed):
    rng = np.random.default_rng(seed)
    frames, true = drifting(draw_face(rng), (12, 17), rng.normal(0, [0.015, 0.004, 0.004], (2, 3)))
    errors = SIZE * np.linalg.norm((head_motions(frames) - true) @ affine_terms(14).T, axis=1)
    assert errors.mean(axis=1).max() < 0.1
    first, last = align(frames)[[0, -1], 8:-8, 8:-8].astype(int)
    assert abs(last - first).mean() < 2 < abs(frames[-1].astype(int) - frames[0]).mean()


def test_an_affine_field_is_taken_out_and_a_local_movement_stays():
    local = np.zeros((56, 56, 2), np.float32)
    local[36:48, 14:42] = 0, 2
    head = (affine_terms(56) @ [[3, -1], [0.5, 1], [-1, 0.7]]).reshape(56, 56, 2)
    np.testing.assert_allclose(without_head(local + head.astype(np.float32)), local, atol=0.01)


@pytest.mark.parametrize(
    "inputs", [Flow(standardised=False), DirectedAccumulation()], ids=["flow", "directed"]
)
def test_inputs_hardly_change_when_the_head_drifts(inputs):
    drift = np.array([[0.01, 0.004, -0.008], [-0.008, 0.008, 0.004]])
    still, moving = (
        inputs(clip_of(drifting(trees.face("a"), (1, 2), each)[0])) for each in (0 * drift, drift)
    )
    assert (
        np.corrcoef(still[:-1].ravel(), moving[:-1].ravel())[0, 1] > 0.9
    )  # without the strain, which is noisy


def test_a_raised_brow_and_a_lowered_one_light_different_channels():
    def up_and_down(strength):
        frames, _ = drifting(trees.face("a"), (1, 2), np.zeros((2, 3)), strength)
        return DirectedAccumulation(size=32)(clip_of(frames))[[6, 7], :12].sum(axis=(1, 2))

    (up, little_down), (little_up, down) = up_and_down(0.02), up_and_down(-0.02)
    assert up > 3 * little_down and down > 3 * little_up


def test_a_large_movement_is_followed_and_a_change_of_light_is_none():
    texture = cv2.GaussianBlur(np.random.default_rng(0).normal(0, 250, (112, 112)), (0, 0), 1.5) + 110
    y, x = np.indices(texture.shape, np.float32)
    lift = np.float32(6 * np.exp(-((x - 56) ** 2 + (y - 30) ** 2) / 400))
    moved = cv2.remap(texture, x, y + lift, cv2.INTER_CUBIC) * (0.7 + 0.005 * x)
    frames = np.stack([texture, moved, moved]).clip(0, 255).astype(np.uint8)
    left, right, up, down = movement_and_edges(frames, 16)[:4] ** 2
    truth = cv2.resize(lift, (16, 16), interpolation=cv2.INTER_AREA)
    assert np.corrcoef((up - down).ravel(), truth.ravel())[0, 1] > 0.9 and (left + right).mean() < 0.05
    assert np.isfinite(movement_and_edges(np.zeros_like(frames), 16)).all()


def test_directed_gives_a_clip_and_its_mirror_image_one_answer():
    images = np.random.default_rng(0).random((6, 8, 16, 16), np.float32)
    mirror_images = images[:, [1, 0, 2, 3, 5, 4, 6, 7], :, ::-1].copy()
    for both_ways in (True, False):
        *_, predictor = Directed(epochs=3, both_ways=both_ways).fit(
            TrainingSet(images, np.arange(6) % 3, 3, 0), "cpu"
        )
        assert np.allclose(predictor(images), predictor(mirror_images), atol=1e-6) == both_ways


@pytest.mark.parametrize("edges", [True, False])
def test_mirroring_the_input_is_mirroring_the_clip(edges):
    method = Directed(edges=edges)
    frames, _ = drifting(trees.face("a"), (12,), np.zeros((2, 3)))
    images, mirrored = (method.inputs(clip_of(each)) for each in (frames, frames[..., ::-1].copy()))
    torch.manual_seed(0)
    augmented = mirror_and_shift(
        torch.tensor(images).repeat(16, 1, 1, 1), method.mirrored_channels, 0
    ).numpy()
    gaps = np.array([[abs(each - expected).mean() for expected in (images, mirrored)] for each in augmented])
    assert gaps.min(axis=1).max() < 0.01 and set(gaps.argmin(axis=1)) == {0, 1}


def test_precomputed_flow_is_left_as_it_is():
    field = np.random.default_rng(0).normal(5, 1, (3, 28, 28)).astype(np.float32)
    np.testing.assert_array_equal(Flow(standardised=False)(Clip("a", "1", "", "", precomputed=field)), field)


def test_inputs_share_a_clips_alignment_and_flow_but_never_another_clips(demo, monkeypatch):
    calls = Counter()
    for module, name in [(clips, "align"), (inputs, "mean_flow")]:
        work = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, name=name, work=work: calls.update([name]) or work(*a))
    original = open_dataset(demo / "casme2")[0]
    clip = original.warped(np.full((original.length, 2, 3), 0.0123))  # which no other test has seen
    changed = [clip.with_apex(2), clip.warped(clip.warps), clip.only(list(range(1, clip.length)))]
    kinds = [Accumulation(size=16, align=True), DirectedAccumulation(), Flow(), Flow(size=14), Units()]

    made = [[kind.of(clip) for kind in kinds]]
    assert calls == {"align": 1, "mean_flow": 1}
    made += [[kind.of(each) for kind in kinds] for each in changed]
    for each, arrays in zip([clip, *changed], made, strict=True):
        for kind, array in zip(kinds, arrays, strict=True):
            np.testing.assert_array_equal(array, kind.of(replace(each, digest="")))  # never remembered
