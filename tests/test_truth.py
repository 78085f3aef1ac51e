"""Tables of true intervals: every row finds its video, or is refused by name."""

from pathlib import Path

import pytest
import trees

from mer_core import UserError, score_spotting, spot
from mer_core.lab.video.truth import read_truth


@pytest.fixture
def truths(tmp_path):
    def read(text, *videos):
        (tmp_path / "truth.csv").write_text(text)
        return read_truth(tmp_path / "truth.csv").of_videos([Path("/films", video) for video in videos])

    return read


def test_a_table_as_people_save_it(truths):
    text = "Coded\n\nVideo;Onset Frame;Offset Frame\nb\\TAKE.mp4;5;9\n../a/take;1,0;4\ncalm;;\n"
    assert truths(text, "a/take.mp4", "b/take.mp4", "calm.avi") == [[(1, 4, "micro")], [(5, 9, "micro")], []]


def test_a_suffix_tells_namesakes_apart(truths):
    text = "video,onset,offset,type\na.mp4,1,2,MICRO\na.avi,3,40,Macro-Expression\n"
    assert truths(text, "a.avi", "a.mp4") == [[(3, 40, "macro")], [(1, 2, "micro")]]


def test_a_subject_tells_namesakes_apart(truths):
    text = "participant,video,onset,offset\n1,talk,1,2\nAda,talk,3,4\n1,talk,5,6\n3,walk,7,8\n"
    found = truths(text, "ada/day/talk.mp4", "sub01/talk.mp4", "walk.mp4")
    assert [[each.onset for each in own] for own in found] == [[3], [1, 5], [7]]


@pytest.mark.parametrize(
    "text",
    [
        "subject,filename,onset,offset,type\n006,006_1_2,3,9,micro\n",
        "video,onset,offset,a,b,c,d,kind\n006_1_2,3,9,,,,,micro-expression\n",
    ],
    ids=["SAMM-LV", "CAS(ME)2"],
)
def test_an_own_table_is_not_taken_for_a_benchmarks(truths, text):
    assert truths(text, "006_1_2.mp4") == [[(3, 9, "micro")]]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("take,1,2", "names two"),
        ("a/take,1.5,2", "not a frame number"),
        ("a/take,9,2", "later offset"),
        ("", "no row for /films/a/take.mp4"),
        ("a/take,1,2\na/tkae,3,4\nc,,", "'a/tkae' in line 4, 'c' in line 5"),
        ("a/take,1,2\nA/take.mp4,1,2", "line 4: its interval is listed twice"),
        (".,1,2", "names no video"),
    ],
)
def test_a_doubtful_row_is_refused(truths, rows, message):
    with pytest.raises(UserError, match=message):
        truths(f"video,onset,offset\nb/take,,\n{rows}\n", "a/take.mp4", "b/take.mp4")


@pytest.mark.parametrize(
    ("rows", "video", "message"),
    [
        ("s2,talk,1,2", "s1/talk.mp4", "'talk' of subject s2 in line 2"),
        ("Ada,talk,1,2\nBo,talk,3,4", "Ada/talk.mp4", "'talk' of subject Bo in line 3"),
        ("Ada,talk,1,2\nBo,talk,3,4", "talk.mp4", "to the subjects Ada, Bo"),
    ],
)
def test_another_subjects_row_is_refused(truths, rows, video, message):
    with pytest.raises(UserError, match=message):
        truths(f"subject,video,onset,offset\n{rows}\n", video)


@pytest.mark.parametrize(("title", "cell"), [("knid", "long"), ("Category", "Macro"), ("subjcet", "1")])
def test_a_mistyped_column_is_refused(truths, title, cell):
    with pytest.raises(UserError, match=f"column '{title}'"):
        truths(f"video,onset,offset,coder,{title}\ntalk,1,2,Ada,{cell}\n", "talk.mp4")


@pytest.mark.parametrize("frames", ["9,15", "15,22"])
def test_frames_that_the_video_lacks_are_refused_before_the_search(mer, tmp_path, frames):
    video = trees.write_frames(tmp_path / "take", trees.blotches("take", 1).repeat(12, axis=0), first=10)
    (table := tmp_path / "truth.csv").write_text(f"video,onset,offset\ntake,10,21\ntake,{frames}\n")
    refusal = mer("spot", video, "--fps", 30, "--cropped", "--truth", table, status=2)
    assert "line 3" in refusal.stderr and "from frame 10 to 21" in refusal.stderr and not refusal.stdout
    with pytest.raises(UserError, match="line 3"):
        score_spotting(table, [spot(video, fps=30, cropped=True)])


def test_a_large_table_is_refused_unread(tmp_path):
    with (table := tmp_path / "truth.csv").open("wb") as stream:
        stream.truncate(21_000_000)  # to read these zeros would give another error
    with pytest.raises(UserError, match="past the limit"):
        read_truth(table)
