"""One person never counts as two, whichever way their clips come together."""

import numpy as np
import pytest
import trees

from mer_core import Study, UserError, combine, load_params, open_dataset


def inputs(file, subjects, **arrays):
    x = trees.rng_for(file.parent.name, file.name).normal(size=(len(subjects), 4))
    file.parent.mkdir(exist_ok=True)
    np.savez(file, x=x, label=["ab"[at % 2] for at in range(len(x))], subject=subjects, **arrays)
    return file


def two_files(folder):
    return [inputs(folder / "spring.npz", ["Ida", "s2"]), inputs(folder / "autumn.npz", ["ida ", "02"])]


def one_table(folder):
    header, *rows = trees.read_rows(table := trees.table(folder, subjects=2))
    rows = [[*row, ("train", "test")[at % 2]] for at, row in enumerate(rows)]
    return trees.write_sheet(table, [[*header, "Dataset"], *rows])


def one_file(folder):
    return inputs(folder / "all.npz", ["Ida", "s2", "IDA", "2"], dataset=["x", "x", "y", "y"])


@pytest.mark.parametrize("write", [two_files, one_table, one_file])
def test_namesakes_stop_a_run_until_the_user_says_who_they_are(tmp_path, write):
    paths = write(tmp_path)
    with pytest.raises(UserError, match="both have subjects called"):
        open_dataset(paths)
    same, different = (open_dataset(paths, subjects=answer) for answer in ("Same", "different"))
    assert (len(same), len(same.subjects), len(different.subjects)) == (4, 2, 4)


@pytest.mark.parametrize(
    "join", [lambda a, b: combine([a, b]).require_sound(), lambda a, b: a.pretrained_on(b)]
)
def test_datasets_that_were_opened_apart_get_the_same_check(tmp_path, join):
    files = two_files(tmp_path)
    with pytest.raises(UserError, match="autumn and spring both have subjects called '02', 'ida'"):
        join(*map(open_dataset, files))
    joined = join(*(open_dataset(file, subjects="different") for file in files))
    assert len({clip.person for clip in [*joined, *joined.pretraining]}) == 4


def test_two_files_of_one_name_cannot_spell_a_person_in_two_ways(tmp_path):
    parts = [open_dataset(inputs(tmp_path / subject / "x.npz", [subject])) for subject in ("7", "s07")]
    with pytest.raises(UserError, match="spelt in two ways"):
        combine(parts).require_sound()


def test_a_published_dataset_has_its_own_people_unless_the_other_is_named_after_it(tmp_path):
    file = inputs(tmp_path / "x.npz", [1, 1], dataset=["samm", "lab"])
    assert open_dataset(file).subjects == ["lab/1", "samm/001"]
    with pytest.raises(UserError, match="joins datasets of your own"):
        open_dataset(file, subjects="same")
    with pytest.raises(UserError, match="both have subjects called"):
        open_dataset(inputs(file, [1, 1], dataset=["samm", "SAMM mirrored"]))


def test_neutral_ids_are_no_namesakes(tmp_path):
    files = [inputs(tmp_path / "here.npz", ["Ida", "Jo"]), inputs(tmp_path / "there.npz", ["Kim", "Lu"])]
    study = Study(load_params("smoke", {"data": files}), composite=True, neutral_ids=True)
    assert study.datasets[0].require_sound().subjects == ["here/P01", "here/P02", "there/P01", "there/P02"]


def test_4dmes_two_recordings_of_a_person_are_one_subject_in_its_folders_and_elsewhere(tmp_path):
    recordings = ["S02_1st", "S02_2ND", "S20", "S20_2"]
    rows = [[each, f"{each}_7", 1, 3, "Others"] for each in recordings]
    trees.write_sheet(tmp_path / "codes.csv", [["sub_ID", "fold_name", "Onset", "Offset", "Emotion"], *rows])
    for each in recordings:
        trees.write_frames(tmp_path / f"gray_micro/{each}/{each}_7", trees.blotches(each, 3))
    for path in (tmp_path, inputs(tmp_path / "x.npz", recordings, dataset=["4DME"] * 4)):
        assert [clip.person for clip in open_dataset(path, cropped=True)] == ["4dme/02"] * 2 + ["4dme/20"] * 2


def test_a_name_is_one_person_however_its_words_are_joined(tmp_path):
    names = ["Anna Li", "anna_li", "AnnaLi", "1-12", "11-2", "day 1", "Day01"]
    inputs = np.random.default_rng(0).random((len(names), 3, 8, 8), np.float32)
    np.savez(tmp_path / "own.npz", x=inputs, label=np.arange(len(names)) % 2, subject=names)
    assert len(open_dataset(tmp_path / "own.npz").subjects) == 4
