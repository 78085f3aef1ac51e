"""The science on arrays, with no module of the lab loaded, gives the lab's predictions."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from mer_core import (
    AuOnly,
    Clip,
    Custom,
    Dataset,
    DualBranch,
    FlowSvm,
    UserError,
    accumulate,
    accumulation_images,
    evaluate,
    leave_one_subject_out,
    load_params,
    magnify,
    open_dataset,
    pooled_scores,
    scores,
)

PROGRAM = """
import sys
import numpy as np
from mer_core import Clip, DualBranch, accumulate, leave_one_subject_out, magnify, pooled_scores

arrays = np.load("arrays.npz")
clips = [Clip.of(frames, 200, *who) for frames, who in zip(arrays["frames"], arrays["who"])]

image = accumulate(magnify(arrays["frames"][0], fps=200, alpha=9))
predictions = leave_one_subject_out(DualBranch(size=32, epochs=3), clips)
print(pooled_scores(predictions)["uf1"])

np.save("image.npy", image)
predictions.to_pickle("predictions.pickle")
assert not [name for name in sys.modules if name.startswith("mer_core.lab")]
"""


@pytest.fixture(scope="module")
def arrays(demo):
    clips = [clip for clip in open_dataset(demo / "casme2") if clip.subject <= "04"]
    frames = np.stack([clip.frames(48)[:32] for clip in clips])
    return frames, np.array([[clip.subject, clip.label] for clip in clips])


@pytest.fixture(scope="module")
def clips(arrays):
    return [Clip.of(frames, 200, *who) for frames, who in zip(*arrays, strict=True)]


def test_the_first_paper_runs_on_arrays_without_the_lab(arrays, clips, tmp_path):
    np.savez(tmp_path / "arrays.npz", frames=arrays[0], who=arrays[1])
    uf1 = float(subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path))
    plain, labs = (
        pd.read_pickle(tmp_path / "predictions.pickle"),
        evaluate(DualBranch(size=32, epochs=3), Dataset.of(clips)),
    )
    np.testing.assert_array_equal(
        np.load(tmp_path / "image.npy"), accumulation_images(arrays[0][0], 200, [9])[0]
    )
    pd.testing.assert_frame_equal(plain, labs[plain.columns], atol=1e-3)  # the quick layers round otherwise
    assert uf1 == scores(labs)["uf1"]


@pytest.mark.parametrize("method", [FlowSvm(), load_params("smoke").madfn], ids=["flow-svm", "madfn"])
def test_the_plain_loop_and_the_lab_agree_on_groups_seeds_and_pretraining(method, clips):
    plain = leave_one_subject_out(method, clips[::-1], seed=3, folds=2)
    labs = evaluate(method, Dataset.of(clips), seeds=[3], folds=2)
    pd.testing.assert_frame_equal(plain, labs[plain.columns], atol=1e-5)


@pytest.mark.parametrize("alpha", [1, 9, 29])
def test_the_compiled_accumulation_gives_the_plain_ones_bits(arrays, alpha):
    for frames in arrays[0][:4]:
        (quick,) = accumulation_images(frames, 200, [alpha])
        np.testing.assert_array_equal(quick, accumulate(magnify(frames, 200, alpha)))


def test_an_apex_is_a_position_and_the_clip_keeps_its_own_frames(arrays):
    frames = arrays[0][0].copy()
    clip = Clip.of(frames, 200, "1", "a", apex=7)
    frames[...] = 0
    assert clip.apex_position() == 7
    np.testing.assert_array_equal(clip.frames(48), arrays[0][0])


def test_mistakes_with_arrays_are_named(arrays, clips):
    frames = arrays[0][0]
    results = leave_one_subject_out(FlowSvm(), clips, folds=2)
    for mistake, message in [
        (lambda: Clip.of(frames / 255, 200, "1", "a"), "uint8"),
        (lambda: Clip.of(frames, 0, "1", "a"), "frame rate"),
        (lambda: Clip.of(frames, 200, "1", "a", apex=32), "apex"),
        (lambda: evaluate("flow-svm", Dataset.of([*clips, Clip.of(frames, 200, "9", "a")])), "leak"),
        (lambda: leave_one_subject_out(FlowSvm(), clips[:2]), "two subjects"),
        (lambda: leave_one_subject_out(Custom(model=print), clips), "evaluate"),
        (lambda: Clip.of(frames, 200, np.nan, "a"), "subject must be"),
        (lambda: Clip.of(frames, 200, 1, None), "label must be"),
        (lambda: leave_one_subject_out(AuOnly(), clips), "annotated"),
        (lambda: evaluate("flow-svm", clips), r"Dataset\.of"),
        (lambda: pooled_scores(pd.concat([results, results])), "twice"),
    ]:
        with pytest.raises(UserError, match=message):
            mistake()


def test_one_person_or_class_has_one_name(arrays):
    spellings = [(1, "Happy"), (1.0, "happy "), ("01", "HAPPY"), (np.int64(1), np.str_("happy"))]
    clips = [Clip.of(arrays[0][0], 200, *who) for who in spellings]
    assert {(clip.subject, clip.label) for clip in clips} == {("1", "happy")}
