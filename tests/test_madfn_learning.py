"""MADFN learns what can be learned, on fixtures where the answer is known."""

import cv2
import numpy as np
import pytest
import torch
import trees
from sklearn.metrics import f1_score

from mer_core import AuOnly, Madfn, TrainingSet
from mer_core.face.flow import FLOW_SIZE, mean_flow
from mer_core.face.units import FACS_REGIONS, estimate_units, unit_names
from mer_core.lab.data.demo import draw_face, film
from mer_core.methods.inputs import record

SMALL = Madfn(backbone="micro", size=32, encoder_rate=1e-3, epochs=20)


def fit_half(method, inputs, targets):
    """The predictor from the first half, and its UF1 on the second."""
    half = len(targets) // 2
    *_, predictor = method.fit(TrainingSet(inputs[:half], targets[:half], targets.max() + 1, seed=0), "cpu")
    return predictor, f1_score(targets[half:], predictor(inputs[half:]).argmax(axis=1), average="macro")


def records(images, units):
    pairs = zip(images.clip(0, 255).astype(np.uint8), units.astype(np.float32), strict=True)
    return np.stack([record({"image": image, "units": own}) for image, own in pairs])


@pytest.mark.slow
def test_the_learned_mask_finds_the_two_patches_that_show_the_class():
    rng = np.random.default_rng(10)
    images, targets = rng.normal(128, 25, (400, 3, 32, 32)), rng.integers(3, size=400)
    images[np.arange(400), targets, 20:24, 12:20] += 40  # patches 43 and 44
    inputs, shares, scores = records(images, np.zeros((400, 1))), {}, {}
    for mask in ("random", "learned"):
        predictor, scores[mask] = fit_half(SMALL.but(mask=mask, fusion="none"), inputs, targets)
        shares[mask] = (
            np.isin(predictor.network.encoder(torch.tensor(inputs["image"][200:].copy()))[1], [43, 44]).sum()
            / 400
        )
    assert shares["learned"] >= 2.5 * shares["random"]
    assert scores["learned"] >= 0.9 > scores["random"]


@pytest.mark.slow
def test_dynamic_fusion_learns_a_class_that_needs_both_image_and_units():
    rng = np.random.default_rng(10)
    in_image, in_units = rng.integers(2, size=(2, 400))
    images, units = rng.normal(128, 25, (400, 3, 32, 32)), rng.normal(0, 0.05, (400, 30))
    images[:, :, 16:] += 40 * (in_image[:, None, None, None] - 0.5)
    units[:, 0] += 2 * in_units - 1
    inputs, targets = records(images, units), in_image ^ in_units  # no sum of the two heads can give this
    scores = {
        fusion: fit_half(SMALL.but(fusion=fusion), inputs, targets)[1]
        for fusion in ("none", "audf", "audf-e")
    }
    scores["units"] = fit_half(AuOnly(units="estimated"), units, targets)[1]
    assert min(scores["audf"], scores["audf-e"]) > 0.9 > 0.65 > max(scores["none"], scores["units"])


@pytest.mark.slow
def test_both_stages_fill_in_unseen_faces_better_than_the_corrected_mean_face():
    clips = []
    for subject in range(50):
        face = draw_face(rng := np.random.default_rng(subject))
        for _ in range(2):
            frames = [
                cv2.resize(frame, (32, 32), interpolation=cv2.INTER_AREA)
                for frame in film(face, (12,), 3, 1, (64, 78), rng)
            ]
            clips.append(np.stack(frames)[[1, 0, 2]].transpose(0, 3, 1, 2))  # apex, onset, offset
    training, held_out = np.array(clips[:80]), np.array(clips[80:])
    stage = SMALL.reconstruction.but(
        frame_epochs=70, onset_epochs=40, pretraining_rate=3e-3, pretraining_batch_size=16
    )
    (measure,), errors = trees.notebook_functions("17-madfn-pretraining", "errors", paper=SMALL), []
    seen, unseen = (np.moveaxis(each, 2, -1).astype(float) for each in (training, held_out))
    for epoch, snapshot in enumerate(stage.fit(list(training), 0, "cpu"), 1):
        if epoch in (70, 110):
            target = int(epoch == 110)
            errors.append(
                measure(snapshot.network, unseen[:, 0], unseen[:, target], seen[:, target].mean(axis=0))
            )
    assert len(errors) == 2
    assert all(error["Autoencoder"] < error["Mean face, corrected"] < error["Mean face"] for error in errors)


@pytest.mark.parametrize("unit", [1, 2, 4, 9, 12, 15, 17])
def test_a_moving_unit_is_estimated_as_the_strongest(unit):
    rng, strengths = np.random.default_rng(0), []
    for _ in range(3):
        frames = film(draw_face(rng), (unit,), 12, 6, (116, 141), rng)[..., 1]
        onset_and_apex = np.stack([cv2.resize(frames[at], (FLOW_SIZE,) * 2) for at in (0, 6)])
        strengths.append(estimate_units(mean_flow(onset_and_apex)))
    assert list(FACS_REGIONS)[np.mean(strengths, axis=0).argmax() // 2] == unit


def test_the_two_sides_of_a_face_are_estimated_apart():
    flow = np.zeros((64, 64, 2))
    flow[40:60, 36:56] = 1, -1  # the lip corner on the picture's right is pulled out and up
    assert unit_names(sides=True)[estimate_units(flow).argmax()] == "L12"


def test_a_still_clip_has_no_units():
    frames = np.random.default_rng(0).integers(0, 256, (1, 128, 128), np.uint8).repeat(4, axis=0)
    np.testing.assert_allclose(estimate_units(mean_flow(frames)), 0, atol=1e-3)


def test_the_blend_of_equation_16_moves_within_a_short_fit():
    rng = np.random.default_rng(0)
    inputs = records(rng.normal(128, 25, (64, 3, 32, 32)), rng.normal(size=(64, 30)))
    network = fit_half(SMALL.but(encoder_rate=5e-5), inputs, rng.integers(3, size=64))[0].network
    assert max(abs(fuser.blend.item()) for fuser in network.fusers) > 0.02  # the encoder's rate allows 0.001
