"""Against a plain implementation, full-size stand-ins, real sheets and real faces, if at hand."""

import json
import runpy
import subprocess
import sys
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import torch
import trees

from mer_core import (
    AuOnly,
    DualBranch,
    Headline,
    UserError,
    accumulation_images,
    evaluate,
    load_params,
    open_dataset,
    score_table,
    scores,
    spot,
)
from mer_core.face.crop import face_windows
from mer_core.face.flow import APEX_SIZE, estimate_apex
from mer_core.lab.data.catalogue import CATALOGUE
from mer_core.lab.data.described import read_coding_sheet
from mer_core.lab.data.footage import open_footage
from mer_core.lab.data.names import loose, subject_key
from mer_core.lab.fast.layers import sped_up
from mer_core.lab.video.truth import read_truth, spotting_scores

pytestmark = pytest.mark.slow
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
    plain, ours = textbook["Network"](), sped_up(method.network())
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


def benchmark(name):
    return runpy.run_path(str(Path(__file__).parents[1] / f"benchmarks/{name}.py"))


@pytest.mark.parametrize(("signals", "folds"), [([0, 0], 0), ([2, 2, 1.31], 0), ([2, 2, 1.31], 5)])
def test_intervals_cover_true_nulls_stand_and_true_gaps_are_found(organisers, signals, folds):
    """The benchmark does the same for every dataset, and for the composite."""
    clips, calibration = (
        pd.DataFrame(organisers, columns=["dataset", "subject", "clip", "label"]),
        benchmark("calibration"),
    )
    found = calibration["summary"](
        calibration["simulate"](clips.query("dataset == 'smic'"), signals, 1000, folds)
    )
    assert min(value for name, value in found.items() if name.startswith("covers")) >= 93.5
    assert found["false rejections"] <= 6.5
    assert not any(signals) or found["power"] >= 40


@pytest.mark.parametrize("name", ["casme2", "smic", "samm", "composite", "design", "confirm"])
def test_perfect_beats_guessing_in_a_table_of_eight_rows(shared, organisers, name):
    clips = pd.DataFrame(organisers, columns=["dataset", "subject", "clip", "label"])
    if name in ("design", "confirm"):
        sheet = pd.read_csv(shared / "data/pedfe/data/Supplemental_Material_T1.csv")
        sheet = sheet[(sheet["Subject"] % 4 == 0) == (name == "confirm")]
        clips = sheet[["Subject", "PEDFE_code", "Emotion"]].set_axis(["subject", "clip", "label"], axis=1)
    elif name != "composite":
        clips = clips[clips["dataset"] == name]
    rng = np.random.default_rng(0)
    guesses = [
        clips.assign(variant=f"guess {at}", predicted=rng.choice(clips["label"].unique(), len(clips)))
        for at in range(7)
    ]
    results = pd.concat([clips.assign(variant="perfect", predicted=clips["label"]), *guesses])
    p = score_table(results, against="perfect")[0].numbers["p"].dropna()
    assert len(p) == 7 and p.max() < 0.01
    assert "lead over each of the others is detectable" in repr(Headline(results))


def test_the_flow_folder_is_the_flow_file(shared):
    folder, file = (open_dataset(shared / "data" / path) for path in ("causalnet", "flow/megc2019.npz"))
    assert trees.summary(folder) == trees.summary(file) and folder.benchmark == "composite/megc"
    assert scores(evaluate("flow-svm", folder)) == scores(evaluate("flow-svm", file))


def few_of_pedfe(shared, folder, names):
    """Return a copy with these clips alone, and sheets that list only them."""
    for name in ("Supplemental_Material_T1.csv", "combined_results.csv"):
        sheet = pd.read_csv(shared / "data/pedfe/data" / name, dtype=str)
        sheet[sheet["PEDFE_code"].isin(names)].to_csv(folder / name, index=False)
    for name in names:
        (folder / f"{name}.avi").symlink_to(shared / f"data/pedfe/data/PEDFE_set_clips/{name}.avi")
    return folder


def test_the_face_is_kept_through_jerks_changes_of_light_and_close_ups(shared, tmp_path):
    names = "15_fg_1 15_pg_2 21_pg_2 29_fs_1 3_pg_1 47_rg_1 5_rg_1 54_pg_1 55_pg_2".split()  # noqa: SIM905
    dataset = open_dataset(few_of_pedfe(shared, tmp_path, names))
    assert len(dataset) == 9
    for clip in dataset:
        assert clip.length >= 0.9 * clip.footage.numbers[-1]
        on_face = (clip.frames(32)[:, 10:24, 10:22] > 8).mean(axis=(1, 2))  # all around it is masked black
        assert np.mean(on_face > 0.9) > 0.95 and on_face.min() > 0.5  # one head turns into profile


def test_the_study_judges_every_claim_on_a_few_real_clips(shared, mer, tmp_path):
    names = [f"{person}_{code}_1" for person in (1, 3, 10) for code in ("ds", "fs", "ss", "ts")]
    (tmp_path / "few").mkdir()
    data = ("--data", few_of_pedfe(shared, tmp_path / "few", names))
    small = ["epochs=1", "madfn.frame_epochs=1", "madfn.onset_epochs=1", "baselines.off_apexnet.epochs=1"]
    options = [word for each in small for word in ("--set", each)]
    pages = ("claims", "madfn-claims", "comparison")
    mer(
        "report", *pages, "--params", "study", "--folds", 2, *data, *options, "--out", out := tmp_path / "out"
    )
    index = (out / "index.html").read_text(encoding="utf-8")
    assert index.index("PEDFE holds no micro-expressions") < index.index("The papers' claims")
    assert index.index("ran at 32 × 32 pixels") < index.index("What was found") and "Miolla" in index
    ledgers = pd.concat(pd.read_csv(file) for file in out.glob("tables/*-ledger.csv"))
    judged_on = ledgers.groupby("claim")["data"].nunique()
    assert judged_on.pop("It runs in real time") == 1  # brief clips are not timed
    assert judged_on.tolist() == [2] * 17
    assert ledgers["data"].str.endswith("2 folds").all() and ledgers["data"].str.contains("brief").sum() == 17
    assert ledgers["verdict"].str.match("supported|contradicted|too few people").all()
    whole = pd.read_csv(out / "tables/09-comparison-controls-2.csv", index_col="row")
    sheet = pd.read_csv(tmp_path / "few/Supplemental_Material_T1.csv", index_col="PEDFE_code")
    means = pd.read_csv(tmp_path / "few/combined_results.csv", index_col="PEDFE_code")
    answers = means[[f"mean_{each.lower()}" for each in sheet["Emotion"].unique()]].idxmax(axis=1)
    right = answers[sheet.index] == "mean_" + sheet["Emotion"].str.lower()
    assert whole.filter(like="Py-Feat", axis=0)["accuracy"].item() == pytest.approx(
        100 * right.mean(), abs=1e-3
    )
    assert whole.loc["human raters (reported)", "accuracy"] == pytest.approx(
        sheet["Hit rate Emotion (%)"].mean()
    )
    assert "Py-Feat" not in (out / "tables/09-comparison-controls.csv").read_text(encoding="utf-8")


def test_the_other_real_sheets(shared):
    sheets = shared / "data/sheets"
    rows = read_coding_sheet(next(sheets.glob("cas(me)3*.xlsx")), CATALOGUE["casme3"]).rows
    assert (len(rows), len({row["subject"] for row in rows.values()})) == (860, 94)
    assert set(CATALOGUE["casme3"].barred) == set((sheets / "casme3_barred_subjects.txt").read_text().split())
    with pytest.raises(UserError):
        read_coding_sheet(sheets / "CASME2-ObjectiveClasses.xlsx", CATALOGUE["casme2"])


def test_the_real_sheet_of_part_c_gives_its_165_clips(shared, tmp_path):
    sheet = shared / "data/sheets/casme3_part_C_ME.xlsx"
    for row in pd.read_excel(sheet).itertuples():
        frames = trees.blotches(row.Index, int(row.offset - row.onset) + 1, (16, 16))
        trees.write_frames(tmp_path / f"part_C/{row.sub:02}/a/color", frames, int(row.onset), "{}.png")
    dataset = open_dataset(tmp_path, sheets=[sheet], cropped=True)
    assert (len(dataset), dataset.incomplete) == (165, False)


def test_the_real_spotting_sheet_and_a_published_tools_intervals(shared):
    truth = read_truth(shared / "data/sheets/casme_sq_code_final.xlsx")
    assert Counter(each.kind for own in truth.intervals.values() for each in own) == {
        "macro": 300,
        "micro": 57,
    }
    log = pd.read_csv(shared / "data/sheets/he2024_casme_sq_spotting_log.csv", header=None)
    videos = [Path(name) for name in log[0].unique()]
    assert truth.intervals.keys() <= set(map(truth.name_of, videos))
    spotted = [
        rows[[3, 4]].dropna().drop_duplicates().to_numpy(int).tolist()
        for _, rows in log.groupby(0, sort=False)
    ]
    found = spotting_scores(zip(truth.of_videos(videos), spotted, strict=True))
    assert (found["hits"], round(found["f1"], 3)) == (190, 0.366)


def test_the_signal_survives_real_motion_on_a_moving_head(shared, tmp_path):
    subprocess.run([sys.executable, shared / "tools/replay.py", "casme2", tmp_path / "replay"], check=True)
    methods = ["flow-svm", AuOnly(units="estimated"), load_params("quick").directed]
    assert scores(evaluate(methods, open_dataset(tmp_path / "replay")))["uf1"].min() >= 0.8


@pytest.mark.parametrize("seeds", [range(0, 10, 2), range(1, 10, 2)], ids=["tripod", "swaying"])
def test_spotting_on_a_real_face(shared, tmp_path, seeds):
    flows, spotting = np.load(shared / "data/flow/megc2019.npz")["x"], benchmark("spotting")
    frames = list(open_footage(shared / "data/calm/face.mp4").read())
    scene, pairs = spotting["Scene"](frames, range(240), face_windows(frames[:1])[0]), []
    for seed in seeds:
        true = spotting["film"](scene, flows, 0.01, seed, take := tmp_path / f"{seed}.mp4")
        pairs.append((true, [(each.onset, each.offset) for each in spot(take).events]))
    assert spotting_scores(pairs)["f1"] >= 0.8


def test_calm_real_faces_show_only_what_moves_in_them(shared):
    """The second person's cheek and lip really move in the first two seconds."""
    assert not spot(shared / "data/calm/face.mp4").events
    first, *others = spot(shared / "data/calm/face2.mp4").events
    assert first.offset < 70 and {each.region for each in [first, *others]} <= {"mouth", "cheeks"}


def test_estimated_apexes(standins):
    clips = [clip for clip in open_dataset(standins / "casme2", "all") if clip.apex]
    errors = np.array([abs(estimate_apex(clip.frames(APEX_SIZE)) - clip.annotated_apex()) for clip in clips])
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
    method = ("--method", "directed", "--params", "quick")
    mer("train", tmp_path / "eight.csv", *method, "--out", tmp_path / "model")
    printed = json.loads(mer("predict", tmp_path / "model", *clips["path"][tested], "--json").stdout)
    mer(
        "evaluate",
        tmp_path / "eight.csv",
        tmp_path / "two.csv",
        *method,
        "--subjects",
        "different",
        "--hold-out",
        "dataset",
        "--out",
        tmp_path / "run",
    )
    evaluated = pd.read_csv(tmp_path / "run/predictions.csv").query("dataset == 'two'").filter(regex="^p_")
    predicted = [
        list(video["probabilities"].values())
        for video in sorted(printed["videos"], key=lambda each: each["video"])
    ]
    assert len(predicted) == 24 and evaluated.std().min() > 0.02
    np.testing.assert_allclose(predicted, evaluated, atol=1e-5)
