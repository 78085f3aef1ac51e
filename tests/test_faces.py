"""Whose face a report may show."""

import shutil

import numpy as np
import pytest
import trees

from mer_core import Clip, Dataset, UserError, load_params, open_dataset, plot_gallery, train
from mer_core.lab.data.catalogue import CATALOGUE
from mer_core.lab.data.dataset import Source
from mer_core.lab.data.footage import Footage
from mer_core.lab.report.faces import FacePolicy
from mer_core.lab.run.execution import Execution


def portray(subjects, name="casme2", show=(), barred=()):
    """A subject's picture is a one at its number, so a portrait tells who is in it and how much."""
    clips = tuple(
        Clip(name, f"{subject:02}", "take", "happy", footage=Footage.of(np.zeros((1, 2, 2), np.uint8)))
        for subject in subjects
    )
    dataset = Dataset(clips, (Source(name, ""),))
    policy = FacePolicy([dataset], show, barred)
    (portrait,) = policy.gallery_rows(
        dataset, lambda clip: np.eye(30)[int(clip.subject)][None, None], 1, None, {}, Execution()
    )
    weights = (
        {}
        if portrait.images is None
        else {at: weight for at, weight in enumerate(portrait.images[0, 0]) if weight}
    )
    return weights, portrait


def test_five_subjects_are_averaged_with_equal_weight():
    assert portray([1, 1, 1, 1, 1, 1, 2, 3, 4, 5])[0] == dict.fromkeys([1, 2, 3, 4, 5], 0.2)


def test_four_subjects_are_withheld_however_many_clips_they_have():
    weights, portrait = portray([1, 2, 3, 4] * 5)
    assert not weights and "withheld" in portrait.who


def test_a_listed_subject_is_shown_with_the_licences_mark():
    weights, portrait = portray([1, 2, 3], show=["CASME2/sub2"])
    assert weights == {2: 1}
    (figure,) = plot_gallery({"CASME II": [portrait]}, ["apex"])
    assert "©Xiaolan Fu" in [text.get_text() for text in figure.axes[0].texts]


def test_barred_subjects_are_never_shown_even_in_averages():
    assert set(portray([1, 2, 3, 4, 5, 12, 22], show=["casme2/12"])[0]) == {1, 2, 3, 4, 5}
    assert not portray([1, 2, 3, 4, 12])[0]
    assert not portray([1, 21], "casme3", show=["casme3/1"])[0]
    assert len(CATALOGUE["casme3"].barred) == 108


@pytest.mark.parametrize(
    ("folder", "title", "clip_name"),
    [("CASME2", "Mine", "take"), ("mine", "casme ii", "take"), ("mine", "Mine", "EP01_01")],
)
def test_a_description_adds_to_a_licence_and_never_lifts_it(tmp_path, folder, title, clip_name):
    """The dataset is known by its folder's name, by its title, or by its layout."""
    for subject in (3, 5, 22):
        trees.write_frames(tmp_path / folder / f"joy/sub{subject}/{clip_name}", trees.blotches(subject, 3))
    (tmp_path / folder / "dataset.yaml").write_text(
        f"title: {title}\nhas_sheet: false\npaths: ['{{label}}/{{subject}}/*']\nbarred: [5]\ncredit: Us"
    )
    dataset = open_dataset(tmp_path / folder, cropped=True, fps=30)
    policy = FacePolicy([dataset], dataset.subjects, ())
    assert [clip.subject for clip in dataset if policy.may_show(clip)] == ["03"]
    assert sorted(policy.credit_for(dataset[0]).split(", ")) == ["Us", "©Xiaolan Fu"]


def test_joining_two_datasets_of_the_same_people_keeps_their_bars(tmp_path):
    for day, more in [("monday", ""), ("friday", "barred: [Bo]")]:
        for subject in ("ann", "bo"):
            trees.write_frames(tmp_path / day / "joy" / subject, trees.blotches(day + subject, 3))
        (tmp_path / day / "dataset.yaml").write_text(
            f"has_sheet: false\npaths: ['{{label}}/{{subject}}']\n{more}"
        )
    dataset = open_dataset([tmp_path / "monday", tmp_path / "friday"], cropped=True, fps=30, subjects="same")
    policy = FacePolicy([dataset], (), ())
    assert [clip.subject for clip in dataset if policy.bars(clip)] == ["bo", "bo"]


def test_samm_is_shown_only_once_its_barred_subjects_are_named():
    with pytest.raises(UserError, match="name them in barred_subjects"):
        portray([6, 7], "samm", show=["samm/006"])
    assert portray([6, 7], "samm", show=["samm/006", "samm/007"], barred=["samm/6"])[0] == {7: 1}


@pytest.mark.parametrize(("person", "message"), [("01", "with its dataset"), ("own/09", "unknown subject")])
def test_a_subject_to_show_must_exist(person, message):
    with pytest.raises(UserError, match=message):
        portray([1, 2], "own", show=[person])


def test_other_frames_in_a_demo_folder_are_not_taken_for_generated(demo, tmp_path):
    folder = shutil.copytree(demo / "casme2", tmp_path / "copy")
    trees.write_frames(folder / "Cropped/sub01/EP01_01", trees.blotches("real", 1), 15, "reg_img{}.jpg")
    dataset = open_dataset(folder)
    assert [clip.id for clip in dataset if not FacePolicy([dataset], (), ()).may_show(clip)] == [
        "casme2/01/EP01_01"
    ]


@pytest.mark.parametrize("barred", ["own/9", "onw/01", "own/01, own/02", "casme2/twelve"])
def test_a_barred_subject_who_matches_nobody_is_an_error(barred):
    with pytest.raises(UserError, match="barred_subjects: unknown subject"):
        portray([1, 2], "own", barred=[barred])


def test_a_saved_madfn_holds_no_picture_of_a_face(demo):
    method = load_params("smoke").madfn.but(size=32)
    centre = train(method, open_dataset(demo / "smic").select(lambda clip: clip.subject == "01")).weights[
        "encoder.centre"
    ]
    assert max(np.linalg.matrix_rank(plane, tol=0.01) for plane in centre) <= 4  # it is 4 × 4 cells, enlarged
