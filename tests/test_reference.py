"""Against a plain implementation, full-size stand-ins, real sheets and real faces, if at hand."""

import json
import runpy
import subprocess
import sys

import cv2
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit

from mer_core import AuOnly, DualBranch, UserError, accumulation_images, evaluate, open_dataset, scores, spot
from mer_core.data.catalogue import CATALOGUE
from mer_core.data.demo.face import EXTENT, Face
from mer_core.data.demo.recording import film_recording, scatter_movements, write_video
from mer_core.data.licensed import read_coding_sheet
from mer_core.data.names import loose, subject_key
from mer_core.evaluation.metrics import score_counts
from mer_core.evaluation.statistics import intervals, paired_test
from mer_core.inference.spotting_scores import spotting_scores
from mer_core.motion.apex import FLOW_SIZE, estimate_apex
from mer_core.motion.crop import face_windows
from mer_core.motion.face import resample

SHEETS = ("CASME2-coding-20140508.xlsx", "CASME2-coding-20190701.xlsx")


@pytest.fixture(scope="module")
def textbook(shared):
    return runpy.run_path(str(shared / "tools/textbook.py"))


@pytest.fixture(scope="module")
def standins(shared, tmp_path_factory):
    root = tmp_path_factory.mktemp("standins")
    command = [sys.executable, "-W", "ignore", shared / "tools/standin.py"]
    writers = [subprocess.Popen([*command, name, root / name]) for name in ("casme2", "smic", "samm")]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    return root


@pytest.mark.parametrize("name", ["casme2", "smic"])
def test_accumulation_images_match_the_textbook(textbook, standins, name):
    for clip in open_dataset(standins / name).clips[::20]:
        frames = textbook["read_clip"](clip.footage.path)
        assert (
            abs(
                accumulation_images(frames, clip.fps) - textbook["accumulation_images"](frames, clip.fps)
            ).mean()
            < 0.05
        )
        assert abs(clip.frames(112).astype(int) - frames).mean() < 0.5


def test_the_loss_follows_the_textbook_for_ten_steps(textbook, standins):
    method, clips = (
        DualBranch(feature_dropout=0, classifier_dropout=0),
        open_dataset(standins / "casme2").clips[::4],
    )
    inputs = torch.tensor(np.stack([method.inputs(clip) for clip in clips]))
    targets = torch.tensor(np.unique([clip.label for clip in clips], return_inverse=True)[1])
    torch.manual_seed(0)
    plain, ours = textbook["Network"](), method.network()
    ours.load_state_dict(dict(zip(ours.state_dict(), plain.state_dict().values(), strict=True)))
    for module in plain.modules():
        if isinstance(module, torch.nn.Dropout | torch.nn.Dropout2d):
            module.p = 0
    batches, losses = [torch.randperm(len(clips))[:16] for _ in range(10)], []
    for network in (plain, ours):
        optimiser = torch.optim.Adam(network.parameters(), 1e-3, fused=network is ours)
        for batch in batches:
            optimiser.zero_grad()
            (loss := torch.nn.functional.cross_entropy(network(inputs[batch]), targets[batch])).backward()
            optimiser.step()
            losses.append(loss.item())
    np.testing.assert_allclose(losses[10:], losses[:10], rtol=2e-3)


@pytest.mark.parametrize(
    ("name", "counts"), [("casme2", (145, 24, [88, 32, 25])), ("smic", (164, 16, [70, 51, 43]))]
)
def test_check_finds_the_papers_counts(mer, standins, name, counts):
    found = json.loads(mer("check", standins / name, "--json").stdout)
    assert (found["clips"], found["subjects"], list(found["classes"].values())) == counts
    assert not found["incomplete"]


def keys(dataset):
    return sorted((clip.dataset, subject_key(clip.subject), loose(clip.name), clip.label) for clip in dataset)


@pytest.fixture(scope="module")
def organisers(shared):
    rows = pd.read_csv(shared / "data/sheets/combined_3class_gt.csv", header=None, dtype=str).to_numpy()
    classes = {"0": "negative", "1": "positive", "2": "surprise"}
    return sorted(
        (dataset, str(int(subject.lstrip("sub"))), loose(clip), classes[label])
        for dataset, subject, clip, label in rows
    )


@pytest.mark.parametrize("sheet", SHEETS)
def test_the_composite_is_the_organisers_list(shared, standins, organisers, sheet):
    dataset = open_dataset(standins, sheets=[shared / "data/sheets" / sheet])
    assert keys(dataset) == organisers
    assert (len(dataset), len(dataset.subjects)) == (442, 68)


def test_the_flow_file_is_the_organisers_list(shared, organisers):
    assert keys(open_dataset(shared / "data/flow/megc2019.npz", "megc")) == organisers


def test_five_class_counts(shared, standins):
    datasets = [
        open_dataset(standins / "casme2", "five-class", sheets=[shared / "data/sheets" / sheet])
        for sheet in SHEETS
    ]
    datasets.append(open_dataset(standins / "samm", "five-class"))
    assert [(len(dataset), len(dataset.subjects), dataset.incomplete) for dataset in datasets] == [
        (246, 26, False),
        (249, 26, False),
        (136, 27, False),
    ]


@pytest.mark.parametrize(("protocol", "right"), [("five-class", 207), ("megc", 134)])  # 84.15% and 92.41%
def test_annotated_units_alone_on_the_real_sheet(standins, protocol, right):
    results = evaluate("au-only", open_dataset(standins / "casme2", protocol))
    assert abs((results["label"] == results["predicted"]).sum() - right) <= 1


def test_estimated_units_alone_on_the_stand_in(standins):
    assert scores(evaluate(AuOnly(units="estimated"), open_dataset(standins / "casme2")))["uf1"] >= 0.85


def test_flow_svm_on_real_flow(shared):
    found = scores(evaluate("flow-svm", open_dataset(shared / "data/flow/megc2019.npz")))
    assert found == pytest.approx({"accuracy": 0.7760, "uar": 0.7632, "uf1": 0.7555}, abs=5e-5)


@pytest.mark.parametrize("name", ["casme2", "smic", "samm", None])
def test_intervals_cover_and_true_nulls_stand_at_the_real_sizes(organisers, name):
    """Subjects differ in how well they are recognised, and in which of two equal methods suits them."""
    clips = pd.DataFrame([row for row in organisers if name in (None, row[0])])
    sizes, rng = pd.crosstab([clips[0], clips[1]], clips[3]).to_numpy(), np.random.default_rng(0)

    def run(ease):
        right = expit(ease + rng.normal(0, 0.3, ease.shape) + [1.4, 0.8, 0.8])[..., None]
        return rng.multinomial(sizes, np.where(np.eye(3), right, (1 - right) / 2))[..., None, :, :].astype(
            float
        )

    truth = score_counts(run(rng.normal(0, 0.6, (4000, len(sizes), 1))).sum(axis=(0, 1, 2)))
    covered, rejected = [], []
    for ease in rng.normal(0, 0.6, (1000, len(sizes), 1)):
        low, high = intervals(first := run(ease)).T
        covered.append((low <= truth) & (truth <= high))
        rejected.append(paired_test(first, run(ease)).p < 0.05)
    assert np.all((np.mean(covered, axis=0) >= 0.93) & (np.mean(covered, axis=0) <= 0.97))
    assert np.mean(rejected) <= 0.065


def test_the_other_real_sheets(shared):
    sheets = shared / "data/sheets"
    casme3 = read_coding_sheet(next(sheets.glob("cas(me)3*.xlsx")))
    assert (casme3.dataset, len(casme3.rows), len({row["subject"] for row in casme3.rows.values()})) == (
        "casme3",
        860,
        94,
    )
    assert CATALOGUE["casme3"].barred == set(
        map(int, (sheets / "casme3_barred_subjects.txt").read_text().split())
    )
    with pytest.raises(UserError):
        read_coding_sheet(sheets / "CASME2-ObjectiveClasses.xlsx")


def test_estimated_apexes(standins):
    clips = [clip for clip in open_dataset(standins / "casme2", "all") if clip.apex]
    errors = np.array([abs(estimate_apex(clip.frames(FLOW_SIZE)) - clip.annotated_apex()) for clip in clips])
    assert np.median(errors) <= 3 and np.mean(errors <= 10) >= 0.85


def test_pupils_line_up_across_shifted_scaled_and_tilted_portraits(shared):
    landmarks = pd.read_csv(shared / "data/portraits/landmarks.csv", dtype={"portrait": str}).query(
        "point == 'pupil'"
    )
    rng, places = np.random.default_rng(1), []
    for name, pupils in landmarks.groupby("portrait"):
        image = cv2.imread(str(shared / f"data/portraits/{name}.jpg"), cv2.IMREAD_GRAYSCALE)
        move = cv2.getRotationMatrix2D((337, 337), rng.uniform(-10, 10), rng.uniform(0.6, 1.2))
        move[:, 2] += rng.uniform(-50, 50, 2)
        moved = pupils.sort_values("x")[["x", "y"]].to_numpy() @ move[:, :2].T + move[:, 2]
        corner, top, _ = face_windows(
            [cv2.warpAffine(image, move, image.shape, borderMode=cv2.BORDER_REPLICATE)]
        )[0]
        places.append((moved @ [1, 1j] + 0.5 + 0.5j - corner) / top)
    errors = abs(np.array(places) - [0.25 + 0.40j, 0.75 + 0.40j])  # in crop widths
    assert len(places) == 72 and np.median(errors) <= 0.015 and np.percentile(errors, 90) <= 0.03


def test_every_real_video_is_cropped(shared):
    dataset = open_dataset(shared / "data/javased/clips.csv")
    assert sum(clip.windows is not None for clip in dataset) == 120
    assert sum("black" in finding.problem for finding in dataset.findings) == 45


def test_a_model_of_eight_actors_predicts_the_other_twos_files_as_evaluation_does(shared, mer, tmp_path):
    clips = pd.read_csv(shared / "data/javased/clips.csv", dtype=str)
    clips["path"] = [str(shared / "data/javased" / path) for path in clips["path"]]
    tested = clips["subject"].isin(sorted(set(clips["subject"]))[-2:])
    clips[~tested].to_csv(tmp_path / "eight.csv", index=False)
    clips[tested].to_csv(tmp_path / "two.csv", index=False)
    method = ("--method", "dual-branch", "--params", "quick")
    mer("train", tmp_path / "eight.csv", *method, "--out", tmp_path / "model")
    printed = json.loads(mer("predict", tmp_path / "model", *clips["path"][tested], "--json").stdout)
    mer(
        "evaluate",
        tmp_path / "eight.csv",
        tmp_path / "two.csv",
        *method,
        "--hold-out",
        "dataset",
        "--out",
        tmp_path / "run",
    )
    evaluated = pd.read_csv(tmp_path / "run/predictions.csv").query("dataset == 'two'").filter(like="p_")
    predicted = [
        list(video["probabilities"].values())
        for video in sorted(printed["videos"], key=lambda each: each["video"])
    ]
    assert len(predicted) == 24 and evaluated.std().min() > 0.02
    np.testing.assert_allclose(predicted, evaluated, atol=1e-5)


def portrait_as_face(shared, name, landmarks):
    points = landmarks[landmarks["portrait"] == name].set_index(["point", "side"])
    points = points["x"] + 1j * points["y"]
    middle, span = points["pupil"].mean(), points["pupil", "L"] - points["pupil", "R"]
    image, step = cv2.imread(str(shared / f"data/portraits/{name}.jpg")), span * 2 * EXTENT / 383
    upright = resample(image, middle - span * EXTENT * (1 + 1j), step, 1j * step, (384, 384))
    theirs = {"lid": "upper_lid", "under eye": "lower_lid", "nostril": "nose_wing"}
    places = {
        ours: (points[theirs.get(ours, ours.replace(" ", "_")), "L"] - middle) / span
        for ours in ("inner brow", "outer brow", "cheek", "mouth corner", "chin", *theirs)
    }
    return Face(upright.astype(np.float32), {ours: (at.real, at.imag) for ours, at in places.items()})


def test_spotting_on_minutes_of_portraits_that_it_was_not_tuned_on(shared, tmp_path):
    """It was tuned on portraits 0 to 15 and 40 to 55."""
    landmarks = pd.read_csv(shared / "data/portraits/landmarks.csv", dtype={"portrait": str})

    def true_and_spotted(number):
        rng, file = np.random.default_rng(1000 + number), tmp_path / f"{number}.mp4"
        face = portrait_as_face(shared, sorted(set(landmarks["portrait"]))[number], landmarks)
        movements = scatter_movements(10 if number < 68 else 0, 60, 30, rng)
        write_video(file, film_recording(face, movements, 60, 30, (640, 480), rng), 30, (640, 480))
        return [[(each.onset, each.offset) for each in found] for found in (movements, spot(file).intervals)]

    videos = [true_and_spotted(number) for number in range(63, 71)]
    moving, calm = spotting_scores(videos[:5]), spotting_scores(videos[5:])
    print(moving, calm)
    assert moving["f1"] >= 0.7 and calm["false_alarms"] <= 3
