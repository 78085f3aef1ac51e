import itertools
import tracemalloc

import cv2
import numpy as np
import pytest
import scipy.fft
import trees
from hypothesis import given
from hypothesis import strategies as st

import mer_core
from mer_core import UserError, accumulation_images, magnify
from mer_core.lab.fast.accumulation import accumulate
from mer_core.magnification import band_basis, weigh_bands

SEEDS = st.integers(0, 2**32 - 1)


@given(st.integers(8, 150), st.sampled_from([25, 29.97, 100, 200]))
def test_the_filter_passes_the_dct_vectors_in_the_band_and_zeroes_the_rest(length, fps):
    basis = band_basis(length, fps)
    for order, vector in enumerate(scipy.fft.idct(np.eye(length), norm="ortho")):
        inside = 1 <= order * fps / (2 * length) <= 15
        np.testing.assert_allclose(basis.T @ basis @ vector, vector * inside, atol=1e-6)


def test_a_band_without_a_coefficient_is_an_error():
    with pytest.raises(UserError, match="6 frames at 200 fps hold no frequency"):
        accumulation_images(np.zeros((6, 16, 16), np.uint8), 200)


@given(st.integers(16, 45), st.integers(16, 45), SEEDS)
def test_weighing_bands_equals_building_the_pyramid(height, width, seed):
    rng = np.random.default_rng(seed)
    levels, gains = [rng.random((height, width))], rng.random(5)
    for _ in range(4):
        levels.append(cv2.pyrDown(levels[-1]))
    expected = gains[4] * levels[4]
    for at in (3, 2, 1, 0):
        size = levels[at].shape[::-1]
        expected = cv2.pyrUp(expected, dstsize=size) + gains[at] * (
            levels[at] - cv2.pyrUp(levels[at + 1], dstsize=size)
        )
    np.testing.assert_allclose(weigh_bands(levels[0], gains), expected, atol=1e-12)


def test_a_slight_sway_grows_by_alpha_and_alpha_one_changes_nothing():
    sway = np.cos(np.pi * 4 * (np.arange(40) + 0.5) / 40)  # 5 Hz at 100 fps
    frames = np.rint(128 + 10 * sway)[:, None, None].astype(np.uint8).repeat(16, 1).repeat(16, 2)
    same, grown, clipped = (magnify(frames, 100, alpha, gains=[1] * 5) for alpha in (1, 5, 29))
    np.testing.assert_array_equal(same, frames)
    np.testing.assert_allclose(grown[:, 8, 8], 128 + 50 * sway, atol=2)
    assert (clipped[0, 8, 8], clipped[10, 8, 8]) == (255, 0)


@given(st.integers(2, 40), st.integers(1, 30), st.integers(2, 30), st.sampled_from([0, 0.5, 0.9, 1]), SEEDS)
def test_accumulation_equals_a_plain_sum_over_pairs(length, height, width, threshold, seed):
    rng = np.random.default_rng(seed)
    frames = (rng.integers(0, 2, (length, height, width)) * rng.integers(128, 256, (length, 1, 1))).astype(
        np.uint8
    )
    differences = [abs(a - b) for a, b in itertools.combinations(frames.astype(int), 2)]
    largest = max(difference.sum() for difference in differences)
    total = sum(difference for difference in differences if difference.sum() >= threshold * largest)
    expected = 255 * (total - total.min()) / max(np.ptp(total), 1)
    for way in (accumulate, mer_core.accumulate):
        np.testing.assert_allclose(way(frames, threshold), expected, atol=1e-3)


def test_sums_past_sixteen_bits_do_not_wrap():
    frames = np.zeros((100, 1, 3), np.uint8)
    frames[::2] = [255, 51, 0]
    np.testing.assert_allclose(accumulate(frames, 0.5), [[255, 51, 0]])


def test_a_clip_without_motion_gives_zeros():
    frames = np.random.default_rng(0).integers(0, 256, (1, 33, 47), np.uint8).repeat(30, axis=0)
    np.testing.assert_array_equal(accumulation_images(frames, 200), np.zeros((8, 33, 47)))


def test_memory_does_not_grow_with_the_number_of_pairs():
    frames = np.random.default_rng(0).integers(0, 256, (2000, 4, 4), np.uint8)
    accumulate(frames[:5], 0.5)
    tracemalloc.start()
    accumulate(frames, 0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 2000 * 8 <= peak < 2_000_000  # under a byte for each of two million pairs


@pytest.mark.parametrize("frames", [np.zeros((30, 8, 8)), np.zeros((30, 8, 8, 3), np.uint8)])
def test_frames_of_another_kind_are_refused(frames):
    with pytest.raises(UserError, match="grey uint8"):
        accumulation_images(frames, 200)


def test_a_clip_too_long_to_score_at_once_gives_the_same_sum():
    frames = np.random.default_rng(0).integers(0, 256, (400, 3, 3), np.uint8)
    gaps = abs(frames[:, None].astype(int) - frames)
    total = gaps[gaps.sum(axis=(2, 3)) >= 0.5 * gaps.sum(axis=(2, 3)).max()].sum(axis=0)
    np.testing.assert_allclose(
        accumulate(frames, 0.5), 255 * (total - total.min()) / np.ptp(total), atol=1e-3
    )


def test_the_fast_images_are_those_of_the_definition_and_of_the_notebooks_plain_lines():
    frames = trees.uncropped("01", "take", 30)[..., 1].copy()
    plain_magnify, plain_accumulate = trees.notebook_functions(
        "02-magnification", "plain_magnify", "plain_accumulate"
    )
    for alpha, image in zip([1, 29], accumulation_images(frames, 100, [1, 29]), strict=True):
        np.testing.assert_allclose(image, mer_core.accumulate(magnify(frames, 100, alpha)), atol=1e-3)
        assert abs(image - plain_accumulate(plain_magnify(frames, 100, alpha))).mean() < 0.05
