"""Spotting on drawn faces, and its scoring. `test_reference.py` does the same on real faces."""

import json
import tracemalloc
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import pandas as pd
import pytest
import trees

from mer_core import UserError, spot
from mer_core.face.crop import face_windows
from mer_core.lab.data.demo import Movement, draw_face, film_recording, write_recording, write_video
from mer_core.lab.video.pulses import find_pulses
from mer_core.lab.video.tracking import POINTS, TrackedFrame
from mer_core.lab.video.truth import spotting_scores

SIZE = (360, 400)


def film(seed, movements, seconds, fps=30):
    rng = np.random.default_rng(seed)
    return list(film_recording(draw_face(rng), movements, seconds, fps, SIZE, rng))


def readings(frames, pulses=()):
    """A still face in which the mouth's corner rises and falls over each (onset, offset)."""
    rng, corner = np.random.default_rng(0), np.exp(-(abs(POINTS - (0.44 + 1.12j)) ** 2) / 0.08)
    for at in range(frames):
        skin = rng.normal(0, 2e-4, 2 * len(POINTS)).view(complex)
        skin += (
            corner
            * sum(0.01j * np.sin(np.pi * (at - a) / (b - a)) ** 2 for a, b in pulses if a < at < b)
            * 1.5
        )
        yield TrackedFrame(skin, 0 * POINTS, np.zeros((10, 69), np.uint8))


@pytest.mark.parametrize("fps", [25, 200])
def test_a_pulse_gets_its_own_frames_and_a_slow_one_is_macro(fps):
    spans = [(2 * fps, round(2.4 * fps)), (5 * fps, 7 * fps)]
    pulse, slow = [
        pulse for stretch in find_pulses(readings(9 * fps, spans), fps) for pulse in stretch.pulses
    ]
    assert (pulse.onset, pulse.offset) == pytest.approx(spans[0], abs=0.03 * fps + 1)
    assert (slow.onset, slow.offset) == pytest.approx(spans[1], abs=0.25 * fps)
    assert (pulse.region, pulse.is_brief, slow.is_brief) == ("mouth", True, False)


def test_pulses_at_the_seams_between_blocks_are_found_once():
    spans = [(onset, onset + 10) for onset in (595, 655, 1194, 1260, 1796)]
    stretches = list(find_pulses(readings(1900, spans), 30))
    assert [pulse.apex for stretch in stretches for pulse in stretch.pulses] == [a + 5 for a, _ in spans]
    assert sum(len(stretch.scores) for stretch in stretches) == 1900


@pytest.mark.slow
def test_memory_does_not_grow_with_length():
    def peak(minutes):
        tracemalloc.start()
        assert not any(stretch.pulses for stretch in find_pulses(readings(1800 * minutes), 30))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(10) < 1.1 * peak(2)


def test_regions_and_frame_numbers_of_a_folder(tmp_path):
    frames = film(1, [Movement(30, 42, (1, 2), 0.012), Movement(90, 100, (15, 17), 0.015)], 4.5)
    trees.write_frames(tmp_path / "take", frames, 1001, "img{}.bmp")
    found = spot(tmp_path / "take", fps=30)
    assert found.intervals[0].region == "brows" and found.intervals[1].region in ("mouth", "chin")
    np.testing.assert_allclose(
        [(each.onset, each.offset) for each in found.intervals], [(1030, 1042), (1090, 1100)], atol=2
    )
    assert found.intervals[0].onset_seconds == pytest.approx(1, abs=0.1)


def test_nods_blinks_cuts_and_a_lost_face_are_no_expressions(tmp_path):
    first, second = film(2, [], 8), film(3, [Movement(75, 87, (1, 2), 0.012)], 4)
    for at in range(12):
        first[40 + at] = np.roll(first[40 + at], round(9 * np.sin(np.pi * at / 12) ** 2), axis=0)
    first[100:108] = second[:8]  # a cut to another face and back, as brief as an expression
    first[150:156] = [np.full_like(first[0], 60)] * 6
    first[200:] = [np.roll(frame, 30, axis=1) for frame in first[200:]]
    write_video(tmp_path / "take.avi", first + second, 30, SIZE)
    found = spot(tmp_path / "take.avi")
    assert [each.apex for each in found.intervals] == [pytest.approx(240 + 80, abs=2)]
    assert 0.8 < found.frames_with_face / found.frames < 0.99


def test_the_command_scores_and_classifies_the_demos_recording(mer, tmp_path):
    write_recording(tmp_path / "demo", seed=0)
    model = Path(__file__).parent / "samples/models/ststnet.mer"
    command = (
        "spot",
        tmp_path / "demo/recording.avi",
        "--truth",
        tmp_path / "demo/truth.csv",
        "--model",
        model,
    )
    printed = json.loads(mer(*command, "--json").stdout)
    (video,) = printed["videos"]
    assert printed["scores"]["f1"] == 1 and video["synthetic"] and printed["model"]["synthetic"]
    assert all(sum(each["probabilities"].values()) == pytest.approx(1) for each in video["intervals"])
    assert "f1 1 (synthetic)" in mer(*command).stdout
    assert "10 to 2000 frames a second" in mer(*command, "--fps", 5, status=2).stderr


def test_scores_by_hand():
    videos = [
        (
            [(1, 10), (21, 30), (41, 50)],
            [(1, 5), (6, 10), (21, 24)],
        ),  # two halves of one, and 0.4 of the next
        ([], [(41, 50)]),  # another video's interval is no hit
        ([(1, 10)], [(3, 12)]),
    ]
    expected = {"hits": 2, "false_alarms": 3, "misses": 2, "precision": 2 / 5, "recall": 2 / 4, "f1": 4 / 9}
    assert spotting_scores(videos) == expected


def test_events_are_written_for_spreadsheets_and_for_elan(mer, tmp_path):
    frames = film(1, [Movement(30, 42, (1, 2), 0.012), Movement(90, 150, (12,), 0.03)], 7)
    write_video(video := tmp_path / "=a<b.avi", frames, 30, SIZE)
    options = ("--csv", tmp_path / "events.csv", "--eaf", tmp_path / "events.eaf")
    model = Path(__file__).parent / "samples/models/ststnet.mer"
    for _ in range(2):  # its own files may be replaced
        (printed,) = json.loads(mer("spot", video, *options, "--model", model, "--json").stdout)["videos"]
    assert [len(printed[kind]) for kind in ("intervals", "macro")] == [1, 1]
    rows = pd.read_csv(tmp_path / "events.csv")
    assert rows[["kind", "region"]].to_numpy().tolist() == [["micro", "brows"], ["macro", "mouth"]]
    np.testing.assert_allclose(rows[["onset", "offset"]], [(30, 42), (90, 150)], atol=10)
    assert rows["predicted"].notna().all() and rows["synthetic_model"].all()
    document = ElementTree.parse(tmp_path / "events.eaf")
    milliseconds = [int(slot.get("TIME_VALUE")) for slot in document.iter("TIME_SLOT")]
    np.testing.assert_allclose(
        milliseconds, (rows[["onset", "offset"]].to_numpy().ravel() - 1) / 0.03, atol=1
    )
    assert [len(tier) for tier in document.iter("TIER")] == [1, 1]


def test_a_box_or_a_cropped_face_needs_no_detector_and_two_faces_get_a_hint(tmp_path):
    moving, calm = np.array(film(1, [Movement(30, 42, (1, 2), 0.015)], 2.5)), np.array(film(2, [], 2.5))
    write_video(tmp_path / "two.avi", np.concatenate([calm, moving], axis=2), 30, (720, 400))
    assert "It shows 2 faces" in spot(tmp_path / "two.avi").hints[0]
    assert [each.region for each in spot(tmp_path / "two.avi", box=(457, 108, 166, 204)).intervals] == [
        "brows"
    ]
    (hint,) = spot(tmp_path / "two.avi", box="97,108,166,204").hints
    assert hint.startswith("No movement stood out")
    write_video(tmp_path / "crop.avi", moving[:, 108:312, 97:263].copy(), 30, (166, 204))
    assert [each.region for each in spot(tmp_path / "crop.avi", cropped=True).intervals] == ["brows"]


def test_slow_motion_gets_a_hint_and_its_true_rate_finds_the_movement(tmp_path):
    write_video(
        video := tmp_path / "slow.avi", film(1, [Movement(100, 148, (1, 2), 0.015)], 1.9, 120), 30, SIZE
    )
    assert "slow motion" in spot(video).hints[0]
    assert [each.kind for each in spot(video, fps=120).events] == ["micro"]


def test_samm_lvs_sheet_finds_its_videos_and_scores_both_kinds(mer, tmp_path):
    frames = film(1, [Movement(200, 280, (1, 2), 0.015)], 2.2, 200)
    trees.write_frames(tmp_path / "SAMM_longvideos/006_1", frames, 1, "006_1_{:04}.bmp")
    rows = [
        *[["A note"]] * 9,
        ["Subject", "Filename", "Inducement Code", "Onset", "Apex", "Offset", "Duration", "Type"],
        ["006", "006_1_1", 1, 1.4, 20, 90, 90, "Macro"],
        ["006", "006_1_2", 1, 200, 236, 280, 81, "Micro - 1/2"],
        ["007", "007_3_1", 3, 5, 6, 70, 66, "Micro - 1/2"],
    ]
    text = mer("spot", tmp_path, "--truth", trees.write_sheet(tmp_path / "codes.xlsx", rows)).stdout
    assert "at 200 fps" in text and "micro alone: hits 1, false alarms 0, misses 0" in text
    assert "macro alone: hits 0, false alarms 0, misses 1" in text and "1 of the sheet's 2 videos" in text
    scores = json.loads(mer("spot", tmp_path, "--truth", tmp_path / "codes.xlsx", "--json").stdout)["scores"]
    assert scores["videos_left_out"] == ["7_3"]


def test_elan_finds_a_video_whose_path_needs_escaping(mer, tmp_path):
    video = trees.write_video(tmp_path / "take #1/é 50%20.avi", trees.blotches("elan", 1).repeat(12, axis=0))
    mer("spot", video, "--cropped", "--eaf", tmp_path / "codes/take.eaf")
    media = ElementTree.parse(tmp_path / "codes/take.eaf").find("HEADER/MEDIA_DESCRIPTOR")
    assert media.get("MEDIA_URL") == f"file://{video}"
    assert media.get("RELATIVE_MEDIA_URL") == "../take #1/é 50%20.avi"


def test_skin_past_the_pictures_edge_is_not_judged(tmp_path):
    frames = film(2, [Movement(30, 42, (1, 2), 0.015), Movement(80, 92, (12,), 0.02)], 4)
    found = spot(trees.write_frames(tmp_path, [frame[:268] for frame in frames], name="{}.bmp"), fps=30)
    assert [each.region for each in found.events] == ["brows", "mouth"]  # the edge runs along the lips
    assert "edge" in found.hints[0] and "chin" in found.hints[0]


def test_a_whole_scene_is_not_taken_for_a_crop(tmp_path):
    with pytest.raises(UserError, match="far more than a face"):
        spot(trees.write_frames(tmp_path, film(1, [], 0.2)), fps=30, cropped=True)


def test_missing_frames_do_not_shorten_a_movement(tmp_path):
    trees.write_frames(tmp_path, film(1, [Movement(60, 100, (1, 2), 0.03)], 5.5), name="{}.bmp")
    for number in range(60, 100):
        if number % 3:
            (tmp_path / f"{number}.bmp").unlink()
    found = spot(tmp_path, fps=30)
    (event,) = found.events
    assert event.kind == "macro" and (event.onset, event.offset) == pytest.approx((60, 100), abs=6)
    assert event.onset_seconds == pytest.approx((event.onset - 1) / 30, abs=0.001)
    assert "26 frames are missing" in found.hints[0]


def test_nothing_is_compared_across_a_pause(tmp_path):
    frames = film(1, [Movement(30, 42, (1, 2), 0.015), Movement(90, 102, (1, 2), 0.015)], 4.5)
    trees.write_frames(tmp_path, frames[:36], name="{}.bmp")
    trees.write_frames(tmp_path, frames[36:], 1037, "{}.bmp")
    found = spot(tmp_path, fps=30)
    assert found.fps == 30 and [each.apex for each in found.events] == [pytest.approx(1095, abs=2)]


@pytest.mark.parametrize("gain", [0.3, 0.1])
def test_a_dark_face_is_noticed_beside_a_bright_one_and_followed_alone(tmp_path, gain):
    bright, dark = film(1, [], 0.3), np.uint8(gain * np.array(film(2, [], 0.3)))
    pair = trees.write_frames(tmp_path / "pair", np.concatenate([bright, dark], axis=2))
    assert any("2 faces" in hint for hint in spot(pair, fps=30).hints)
    assert spot(trees.write_frames(tmp_path / "alone", dark), fps=30).frames_with_face >= len(dark) - 1
    with pytest.raises(UserError, match="second large face"):
        face_windows(cv2.imread(str(file), cv2.IMREAD_GRAYSCALE) for file in sorted(pair.iterdir()))


def test_a_blink_that_drags_the_cheeks_far_is_no_event_but_the_same_pull_alone_is():
    def frames(blinks):
        rng, cheeks = np.random.default_rng(0), np.exp(-(abs(POINTS - (0.62 + 0.45j)) ** 2) / 0.1)
        eyes = rng.integers(60, 200, (10, 69), np.uint8)
        for at in range(120):
            level = np.sin(np.pi * (at - 55) / 9) ** 2 * (55 < at < 64)
            skin = rng.normal(0, 2e-4, 2 * len(POINTS)).view(complex) + 0.05j * level * cheeks
            yield TrackedFrame(skin, 0 * POINTS, np.uint8(eyes * (1 - blinks * level)))

    counts = [sum(len(each.pulses) for each in find_pulses(frames(blinks), 30)) for blinks in (0, 1)]
    assert counts == [1, 0]
