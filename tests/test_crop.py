import cv2
import numpy as np
import pytest
from trees import by_id, face, look, problems, uncropped, write_frames, write_sheet, write_video

from mer_core import UserError, accumulation_images, open_dataset
from mer_core.face.crop import cut_out, face_windows
from mer_core.face.flow import APEX_SIZE, estimate_apex
from mer_core.lab.data.demo import film
from mer_core.lab.video.clips import hint_for


def grey(frames):
    return [cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY) for frame in frames]


def one_clip(tmp_path, frames, **options):
    write_frames(tmp_path / "take", frames)
    return look(
        write_sheet(tmp_path / "own.csv", [["path", "subject", "label"], ["take", "a", "x"]]),
        fps=30,
        **options,
    )


@pytest.mark.parametrize("zoom", [1, 6])
def test_the_crop_is_two_pupil_distances_wide_at_any_resolution(zoom):
    frames = [cv2.resize(frame, None, fx=zoom, fy=zoom) for frame in grey(uncropped("a", "still", 3))]
    corner, top, side = face_windows(frames)[0] / zoom
    assert abs(top - 80) < 5  # drawn 40 pixels apart
    assert abs(corner + (top + side) / 2 - (100 + 80j)) < 3


def test_a_still_head_gets_one_fixed_window():
    assert len(np.unique(face_windows(grey(uncropped("a", "still", 40))), axis=0)) == 1


def test_the_crop_follows_a_moving_head_and_rests_when_it_does():
    path = np.concatenate([np.zeros(15), np.linspace(0, 1, 20), np.ones(15)])
    frames = []
    for frame, along in zip(grey(uncropped("a", "moving", 50)), path, strict=True):
        move = cv2.getRotationMatrix2D((100, 80), 8 * along, 1) + np.array([[0, 0, 30], [0, 0, 10]]) * along
        frames.append(cv2.warpAffine(frame, move, (200, 160), borderMode=cv2.BORDER_REPLICATE))
    windows = face_windows(frames)
    centres = windows[:, 0] + windows[:, 1:].sum(axis=1) / 2
    assert abs(centres - centres[0] - (30 + 10j) * path).max() < 1
    assert np.degrees(np.angle(windows[-1, 1] / windows[0, 1])) == pytest.approx(-8, abs=1)
    assert abs(np.diff(windows[:10], axis=0)).max() < 0.02


def test_a_box_cuts_exactly_its_pixels():
    frame = np.random.default_rng(0).integers(0, 256, (30, 40), np.uint8)
    np.testing.assert_array_equal(cut_out(frame, np.array([5 + 3j, 20, 10j]), (20, 10)), frame[3:13, 5:25])


def test_no_face_names_the_clip_and_both_remedies(tmp_path):
    frames = np.random.default_rng(0).integers(100, 110, (4, 120, 160), np.uint8)
    message = problems(one_clip(tmp_path, frames), "own/a/take")
    assert "no face was found" in message and "--cropped" in message and "--box" in message
    assert not one_clip(tmp_path, frames, cropped=True).faults()
    assert not one_clip(tmp_path, frames, cropped=["own"]).faults()


def test_a_second_large_face_stops_the_run_until_a_box_is_given(tmp_path):
    frames = np.concatenate([uncropped("a", "", 4), uncropped("b", "", 4)], axis=2)
    assert "second large face" in problems(one_clip(tmp_path, frames), "own/a/take")
    assert "does not fit" in problems(
        one_clip(tmp_path, frames, boxes={"take": (350, 0, 80, 98)}), "own/a/take"
    )
    boxed = one_clip(tmp_path, frames, boxes={"a/take": (260, 30, 80, 98)})[0].frames(32)[0]
    expected = cv2.resize(grey(frames)[0][30:128, 260:340], (32, 32), interpolation=cv2.INTER_AREA)
    assert abs(boxed.astype(int) - expected).mean() < 2


def test_two_people_in_one_video_are_not_the_same_footage(tmp_path):
    write_video(tmp_path / "talk.avi", np.concatenate([uncropped("a", "", 4), uncropped("b", "", 4)], axis=2))
    rows = [
        ["path", "subject", "label", "box"],
        ["talk.avi", "a", "x", "60,30,80,98"],
        ["talk.avi", "b", "y", "260 30 80 98"],
    ]
    assert len(open_dataset(write_sheet(tmp_path / "own.csv", rows))) == 2


def test_a_small_face_in_the_background_is_ignored():
    frames = np.array(grey(uncropped("a", "", 3)))
    wide = np.pad(frames, ((0, 0), (0, 0), (0, 100)), mode="edge")
    wide[:, :64, 210:290] = cv2.resize(grey(uncropped("b", "", 3))[0], (80, 64), interpolation=cv2.INTER_AREA)
    assert abs(face_windows(wide)[0, 0] - face_windows(frames)[0, 0]) < 3


def scene():
    return cv2.GaussianBlur(np.random.default_rng(0).integers(0, 256, (160, 200), np.uint8), (0, 0), 1)


def test_frames_without_the_face_are_left_out_and_it_is_found_again_elsewhere(tmp_path):
    frames = grey(uncropped("a", "", 12))
    shifted = [np.roll(frame, 45, axis=1) for frame in frames[6:]]
    dataset = one_clip(tmp_path, [*frames[:6], scene(), scene(), *shifted])
    assert not dataset.faults() and "the face was lost in" in problems(dataset, "own/a/take")
    clip = dataset[0]
    assert {7, 8}.isdisjoint(clip.footage.numbers) and clip.length >= 11
    assert abs(clip.windows[-1, 0] - clip.windows[0, 0] - 45) < 2.5


def test_an_apex_in_a_lost_frame_is_estimated_and_a_prediction_says_what_was_lost(tmp_path):
    frames = grey(uncropped("a", "", 12))
    write_frames(tmp_path / "take", [*frames[:6], scene(), *frames[6:]])
    dataset = look(
        write_sheet(tmp_path / "own.csv", [["path", "subject", "label", "apex"], ["take", "a", "x", 7]]),
        fps=30,
    )
    assert dataset[0].apex is None and "its apex 7" in problems(dataset, "own/a/take")
    assert "lost in 1 of its frames" in hint_for(dataset[0])


def test_a_face_that_is_gone_for_most_of_a_clip_is_refused():
    with pytest.raises(UserError, match="face is gone in 7 of its 12 frames"):
        face_windows([*grey(uncropped("a", "", 5)), *[scene()] * 7])


def test_a_face_that_fills_the_frame_is_found():
    frames = [frame[45:128, 62:138] for frame in grey(uncropped("a", "", 3))]
    assert abs(face_windows(frames)[0, 1] - 80) < 8


def test_black_and_fading_frames_are_not_motion(tmp_path):
    frames = uncropped("a", "lead-in", 12)
    clean = one_clip(tmp_path / "clean", frames)[0]
    black = np.zeros_like(frames[0])
    dataset = one_clip(tmp_path / "led", [black, black, frames[0] // 2, *frames, black + 16])
    assert "4 of its frames are black" in problems(dataset, "own/a/take")
    images = [accumulation_images(clip.frames(48), 30) for clip in (clean, by_id(dataset)["own/a/take"])]
    np.testing.assert_array_equal(*images)


def test_a_wholly_black_clip_is_refused(tmp_path):
    assert "not black" in one_clip(tmp_path, np.zeros((4, 20, 20), np.uint8)).faults()


def test_crops_are_found_once(tmp_path, monkeypatch):
    first = one_clip(tmp_path, uncropped("a", "", 4))
    monkeypatch.setattr("mer_core.lab.data.inspection.face_windows", None)
    np.testing.assert_array_equal(look(tmp_path / "own.csv", fps=30)[0].windows, first[0].windows)


def test_the_estimated_apex_is_near_the_true_one():
    rng, errors = np.random.default_rng(0), []
    for apex in range(8, 34, 2):
        frames = film(face("a"), (12,), 42, apex, (116, 141), rng)
        small = np.stack(
            [cv2.resize(frame, (APEX_SIZE,) * 2, interpolation=cv2.INTER_AREA) for frame in grey(frames)]
        )
        errors.append(abs(estimate_apex(small) - apex))
    assert np.median(errors) <= 2  # the middle frame would be off by 7


def test_a_second_face_just_over_the_limit_is_still_seen_once_the_search_has_narrowed():
    frames = np.array(grey(uncropped("a", "", 5)))
    wide = np.pad(frames, ((0, 0), (0, 0), (0, 160)), mode="edge")
    wide[:, :112, 210:350] = cv2.resize(
        grey(uncropped("b", "", 3))[0], (140, 112), interpolation=cv2.INTER_AREA
    )
    with pytest.raises(UserError, match="second large face"):
        face_windows(wide)
