"""Datasets that are described as data, and copies that their users have changed."""

import numpy as np
import pytest
import trees
from trees import CASME2_HEADER, CASME2_ROWS, blotches, write_frames, write_sheet

from mer_core import UserError, evaluate, open_dataset

# A sheet's header and row, the clip's folder, the names of its frames and the first one's number.
TREES = {
    "casme/01/EP01_5": (
        "Subject,Filename,,OnsetF,ApexF1,ApexF2,OffsetF,,Onset,Total,AU,Emotion",
        "01,EP01_5,,113,116,\\,120,,66.7,133.3,4+7,tense",
        ("Cropped/sub01/EP01_5", "reg_EP01_5-{}.jpg", 113),
        60,
    ),
    "mmew/13/S13-07-001": (
        "Subject,Filename,OnsetFrame,ApexFrame,OffsetFrame,Action Units,Estimated Emotion,remarks",
        "13,S13-07-001,41,44,48,4+7,tense,",
        ("Micro_Expression/anger/S13-07-001", "{}.jpg", 1),
        90,
    ),
    "4dme/07/S07_00_01_1": (
        "sub_ID,fold_name,Onset,Apex,Offset,AUs,Emotion,Duration",
        "S07,S07_00_01_1,21,24,28,AU4+AU7+AU12(k),tense,8",
        ("gray_micro/S07/S07_00_01_1", "Frame_{:09}.jpg", 21),
        60,
    ),
    "dfme/0001/sub0001_01": (
        "Subject,Filename,OnsetFrame,ApexFrame,OffsetFrame,Emotion,EmotionId,Fps,AU",
        "sub0001,sub0001_01,0,3,7,tense,2,500,4+7",
        ("test_data_B/sub0001_01", "{:05}.png", 0),
        500,
    ),
}


@pytest.mark.parametrize("name", TREES)
def test_each_further_dataset_on_a_small_tree(tmp_path, name):
    header, row, (folder, frames, first), fps = TREES[name]
    write_sheet(tmp_path / "codes.xlsx", [header.split(","), row.split(",")])
    write_frames(tmp_path / folder, blotches(name, 8), first, frames)
    (clip,) = open_dataset(tmp_path, cropped=True)
    assert (clip.id, clip.label, clip.fps) == (name, "tense", fps)
    assert (clip.length, clip.annotated_apex(), clip.units) == (8, 3, (4, 7))


def tree(root, name, label):
    header, row, (folder, frames, first), _ = TREES[name]
    write_sheet(root / "codes.csv", [header.split(","), row.replace("tense", label).split(",")])
    write_frames(root / folder, blotches(name, 8), first, frames)
    return root


def test_mmew_comes_cropped_and_casmes_sheet_misspells_contempt(tmp_path):
    assert open_dataset(tree(tmp_path / "a", "mmew/13/S13-07-001", "anger"))[0].cropped
    assert open_dataset(tree(tmp_path / "b", "casme/01/EP01_5", "Comtempt")).classes == {"contempt": 1}


def described(root, more, header=("Who", "Clip", "Label", "Felt")):
    (root / "dataset.yaml").write_text(f"fps: 50\ncropped: true\npaths: ['{{subject}}/{{clip}}']\n{more}")
    write_sheet(root / "codes.csv", [header, ["ann", "t1", "film", "joy"]])
    write_frames(root / "ann/t1", blotches("t1", 4))
    return root


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("columns: {subject: Who, label: Feeling}", "no column 'Feeling'.* it has Who, Clip, Label, Felt"),
        ("columns: {subject: Who, apex: Peak}", "no column 'Peak'"),
        ("columns: {subject: Who}\nlabels: [Films]", "unknown label 'film'"),
        ("columns: {subject: Who}\nfurther_sheets: [ratings]", "no sheet called ratings"),
        ("columns: {subject: Who}\nbarred: [anne]", "unknown subject 'anne'"),
        ("columns: {subject: Who}\nprotocols: {few: {exclude: [ann/t2]}}", "unknown clip 'ann/t2'"),
        ("columns: {subject: Who}\nprotocols: {few: {labels: [flim]}}", "unknown label 'flim'"),
        ("published: {few: {clips: 1}}", "unknown protocol 'few'"),
        ("people: smic", "only a built-in dataset can have people"),
    ],
)
def test_what_a_description_says_must_fit_the_dataset(tmp_path, more, message):
    with pytest.raises(UserError, match=message):
        open_dataset(described(tmp_path, more))


def test_a_descriptions_names_count_in_any_letter_case(tmp_path):
    more = "columns: {subject: WHO, label: felt}\nlabels: [Joy]\ndefault_protocol: TWO\n"
    root = described(tmp_path, more + "protocols: {Two: {labels: {JOY: good}}}")
    assert open_dataset(root).classes == {"good": 1}


@pytest.mark.parametrize("has_sheet", [False, True])
def test_takes_may_be_numbered_anew_in_each_class_folder(tmp_path, has_sheet):
    (tmp_path / "dataset.yaml").write_text(f"has_sheet: {has_sheet}\npaths: ['{{label}}/{{subject}}_*']")
    rows = [["ann", "ann_1", label] for label in ("fear", "joy")]
    write_sheet(tmp_path / "codes.csv", [["subject", "clip", "label"], *rows])
    for _, name, label in rows:
        write_frames(tmp_path / label / name, blotches(label, 4))
    dataset = open_dataset(tmp_path, cropped=True, fps=30)
    assert [(clip.name, clip.label, clip.footage.path.parent.name) for clip in dataset] == [
        ("ann_1_fear", "fear", "fear"),
        ("ann_1_joy", "joy", "joy"),
    ]


def test_part_c_is_cut_from_whole_recordings(tmp_path):
    rows = [["sub", "count", "onset", "offset", "au", "emotion"], [1, 1, 3, 7, "R4,5", "negative"]]
    write_sheet(tmp_path / "part_C_ME.xlsx", [*rows, [1, 2, 11, 18, "12", "positive"]])
    write_frames(tmp_path / "part_C/01/a/color", blotches("c", 20), 0, "{}.jpg")
    found = [(clip.id, clip.length, clip.units) for clip in open_dataset(tmp_path, cropped=True)]
    assert found == [("casme3c/01/1", 5, (4, 5)), ("casme3c/01/2", 8, (12,))]


def test_a_user_describes_a_dataset_with_a_sheet_of_their_own(tmp_path):
    (tmp_path / "dataset.yaml").write_text(
        "title: Lab\nfps: 120\ncropped: true\npaths: ['takes/{subject}/{clip}']\n"
        "columns: {subject: Who, clip: Take, label: Felt}\n"
        "protocols: {two: {labels: {joy: good, fear: bad}}}\n"
    )
    rows = [[who, felt[0], felt] for who in ("ann", "bo") for felt in ("joy", "fear", "other")]
    write_sheet(tmp_path / "codes.csv", [["Who", "Take", "Felt"], *rows])
    for who, take, _ in rows:
        write_frames(tmp_path / "takes" / who / take, blotches(who + take, 6))
    dataset = open_dataset(tmp_path, "two")
    assert (dataset.subjects, dataset.classes, dataset[0].fps) == (
        ["Lab/ann", "Lab/bo"],
        {"bad": 2, "good": 2},
        120,
    )
    assert len(evaluate("flow-svm", dataset)) == 4


def test_clips_in_class_folders_need_no_sheet(tmp_path):
    (file := tmp_path / "dataset.yaml").write_text(
        "title: Lab\nhas_sheet: false\npaths: ['{label}/{subject}_*']"
    )
    for label, name in [("Happy", "ann_1"), ("sad", "ann_2"), ("sad", "bo_1")]:
        trees.write_video(tmp_path / label / f"{name}.avi", blotches(name, 6), fps=50)
    found = [(clip.id, clip.label, clip.fps) for clip in open_dataset(tmp_path, cropped=True)]
    assert found == [("Lab/ann/ann_1", "happy", 50), ("Lab/ann/ann_2", "sad", 50), ("Lab/bo/bo_1", "sad", 50)]
    file.write_text("has_sheet: false\npaths: ['{lable}/{subject}']")
    with pytest.raises(UserError, match="did you mean 'label'"):
        open_dataset(tmp_path)


@pytest.mark.parametrize("first", [0, 1])
def test_renumbered_frames_give_the_same_clips(tmp_path, first):
    rows = [
        *CASME2_ROWS,
        ["03", "EP02_2", "", 4, 8, 13, "", "12", "happiness"],
    ]  # its numbers overlap the new ones
    original = open_dataset(trees.casme2(tmp_path / "original", rows))
    for subject, name, _, onset, _, offset, *_ in rows:
        frames = blotches(subject + name, offset - onset + 1)
        write_frames(tmp_path / f"mine/Cropped/sub{subject}/{name}", frames, first, "reg_img{}.jpg")
    write_sheet(tmp_path / "mine/sheet.xlsx", [CASME2_HEADER, *rows])
    mine = open_dataset(tmp_path / "mine")
    assert mine.sources[0].variant == "cropped, renumbered" and not mine.findings
    for ours, theirs in zip(mine, original, strict=True):
        assert (ours.id, ours.digest, ours.annotated_apex()) == (
            theirs.id,
            theirs.digest,
            theirs.annotated_apex(),
        )


def test_a_given_option_is_used_or_refused_and_never_ignored(tmp_path):
    root = trees.casme2(tmp_path / "casme2")
    slowed = open_dataset(root, fps=100)
    assert slowed[0].fps == 100 and "read at 100 fps" in trees.problems(slowed, "casme2")
    table = trees.table(tmp_path / "own")
    for options, message in [
        ({"fps": 60}, "applies to no clip"),
        ({"sheets": [root / "CASME2-coding.xlsx"]}, "lists none of the datasets"),
        ({"cropped": ["clisp"]}, "did you mean 'clips'"),
    ]:
        with pytest.raises(UserError, match=message):
            open_dataset(table, **options)


def write_npz(file, **changes):
    arrays = {"x": np.arange(24.0).reshape(3, 8), "label": list("abb"), "subject": [1, 2, 3]}
    np.savez(file, **arrays | changes)
    return file


@pytest.mark.parametrize(
    "gap", [{"subject": [1, np.nan, 3]}, {"label": ["a", "nan", "b"]}, {"dataset": ["smic", "", "smic"]}]
)
def test_a_missing_value_in_an_npz_is_named(tmp_path, gap):
    with pytest.raises(UserError, match=f"{next(iter(gap))} in x.npz has missing values, at positions 1"):
        open_dataset(write_npz(tmp_path / "x.npz", **gap))


def test_a_mistyped_array_of_an_npz_is_refused(tmp_path):
    with pytest.raises(UserError, match="'datasets': did you mean 'dataset'"):
        open_dataset(write_npz(tmp_path / "x.npz", datasets=list("aab")))


def test_an_npz_reports_merged_spellings_and_is_keyed_on_shape_and_type(tmp_path):
    dataset = open_dataset(write_npz(tmp_path / "x.npz", subject=["s1", "01", "2"]))
    assert len(dataset.subjects) == 2 and "taken as one person" in trees.problems(dataset, "x")
    x = np.arange(24.0).reshape(3, 8)
    same_bytes = [x, x.reshape(3, 2, 4), x.view(np.int64)]
    assert len({open_dataset(write_npz(tmp_path / "x.npz", x=each))[0].digest for each in same_bytes}) == 3
