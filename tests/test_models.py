"""mer train, predict and export."""

import json
import pickle
import struct
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import trees
from sklearn.dummy import DummyClassifier

from mer_core import Custom, DualBranch, UserError, evaluate, load_model, load_params, open_dataset, train
from mer_core.lab.data.demo import Movement, draw_face, film_recording, write_video
from mer_core.lab.data.footage import open_footage
from mer_core.methods.registry import METHODS

SIZE = (240, 200)


@pytest.fixture(scope="module")
def frames():
    rng = np.random.default_rng(5)
    return list(film_recording(draw_face(rng), [Movement(2, 14, (12,), 0.03)], 0.5, 30, SIZE, rng))


@pytest.fixture(scope="module")
def video(frames, tmp_path_factory):
    write_video(file := tmp_path_factory.mktemp("video") / "take.mp4", frames, 30, SIZE)
    return file


@pytest.fixture(scope="module", params=["dual-branch", "directed"])
def model_file(request, demo, mer, tmp_path_factory):
    file = tmp_path_factory.mktemp("model") / "smic.mer"
    options = ("--method", request.param, "--set", "size=32", "--epochs", 8, "--out", file)
    assert "trained on synthetic data" in mer("train", demo / "smic", *options).stdout
    return file


@pytest.mark.slow
def test_every_method_loads_in_a_new_process_to_the_same_probabilities(tmp_path, video):
    dataset, params, expected = open_dataset(trees.casme2(tmp_path / "data")), load_params("smoke"), []
    for name in METHODS:
        model = train(params.method(name), dataset)
        model.save(tmp_path / name)
        expected.append(model.predict(video, units="12" if model.method.oracle else None))
    program = (
        "import json, sys, mer_core;"
        "models = map(mer_core.load_model, sys.argv[2:]);"
        "print(json.dumps([m.predict(sys.argv[1], units='12' if m.method.oracle else None) for m in models]))"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, video, *METHODS], cwd=tmp_path)
    assert json.loads(printed) == [pytest.approx(each, abs=1e-6) for each in expected]


@pytest.mark.parametrize("name", [name for name in METHODS if name != "au-only"])
def test_a_model_of_the_other_subjects_predicts_what_evaluation_does(name, tmp_path):
    table, method = trees.table(tmp_path, labels=("negative", "positive")), load_params("smoke").method(name)
    results = evaluate(method, open_dataset(table)).query("subject == '01'")
    model, rows = train(method, open_dataset(table, exclude="01/*")), trees.read_rows(table)
    for (path, _, _, fps, *_), expected in zip(rows[1:3], results["p_negative"], strict=True):
        assert model.predict(tmp_path / path, fps=float(fps), cropped=True)["negative"] == pytest.approx(
            expected, abs=1e-5
        )


def test_frames_in_memory_a_folder_and_a_video_agree(model_file, video, tmp_path):
    model, decoded = load_model(model_file), np.stack(list(open_footage(video).read(colour=True)))
    trees.write_frames(tmp_path / "frames", list(open_footage(video).read()))
    expected = model.predict(video)
    assert model.predict(decoded, fps=30) == model.predict(tmp_path / "frames", fps=30) == expected
    assert (model.predict(video, fps=120) == expected) == model.method.ours  # only EVM needs the rate


@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_a_phones_rotation_note_is_followed(model_file, frames, video, tmp_path, quarters):
    turned, file = [np.rot90(frame, quarters).copy() for frame in frames], tmp_path / "phone.mp4"
    write_video(file, turned, 30, turned[0].shape[1::-1])
    content = bytearray(file.read_bytes())
    cos, sin = (round(65536 * part(quarters * np.pi / 2)) for part in (np.cos, np.sin))
    struct.pack_into(
        ">5i", content, content.rindex(b"tkhd") + 44, cos, sin, 0, -sin, cos
    )  # the track's matrix
    file.write_bytes(content)
    upright, expected = (next(open_footage(each).read()).astype(int) for each in (file, video))
    assert abs(upright - expected).mean() < 3
    assert sum(load_model(model_file).predict(file).values()) == pytest.approx(1)


@pytest.mark.parametrize("command", ["predict", "spot"])
def test_each_bad_video_gets_its_message_and_the_rest_go_on(
    command, mer, model_file, frames, video, tmp_path
):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "cut.mp4").write_bytes(video.read_bytes()[:2000])
    write_video(tmp_path / "whole.avi", frames * 4, 30, SIZE)
    (tmp_path / "cut.avi").write_bytes((whole := (tmp_path / "whole.avi").read_bytes())[: len(whole) // 2])
    write_video(tmp_path / "one.mp4", frames[:1], 30, SIZE)
    write_video(tmp_path / "wall.mp4", [np.full_like(frames[0], 150)] * 9, 30, SIZE)
    messages = {
        "empty.mp4": "is an empty file",
        "cut.mp4": "it is cut short",
        "cut.avi": "breaks off after",
        "one.mp4": "fewer than two frames",
        "wall.mp4": "no face was found",
        "gone.mp4": "does not exist",
    }
    model = [model_file] if command == "predict" else ["--model", model_file]
    result = mer(command, *model, *(tmp_path / name for name in messages), video, "--json", status=2)
    *bad, good = (printed := json.loads(result.stdout))["videos"]
    for entry, message in zip(bad, messages.values(), strict=True):
        assert message in entry["error"] and f"{entry['video']}: {entry['error']}" in result.stderr
    assert "error" not in good and printed["model"]["synthetic"]


def test_pictures_are_drawn_only_on_request(mer, model_file, video, tmp_path, monkeypatch, empty_store):
    monkeypatch.chdir(tmp_path)
    assert "trained on synthetic data" in mer("predict", model_file, video).stdout
    assert not list(tmp_path.iterdir())  # nor does the store keep the face
    for number, model in enumerate([model_file, Path(__file__).parent / "samples/models/madfn.mer"]):
        mer("predict", model, video, "--pictures", number)
        assert cv2.imread(f"{number}/1-take.png").std() > 20


def test_onnx_runtime_agrees(mer, model_file, demo, tmp_path):
    assert "trained on synthetic data" in mer("export", model_file, tmp_path / "out.onnx").stdout
    model, session = load_model(model_file), onnxruntime.InferenceSession(tmp_path / "out.onnx")
    images = np.stack([model.inputs(clip) for clip in open_dataset(demo / "smic").clips[:5]])
    for batch in (images, images[:1]):
        np.testing.assert_allclose(session.run(None, {"images": batch})[0], model.predictor(batch), atol=1e-4)
    card = json.loads(session.get_modelmeta().custom_metadata_map["mer"])
    assert card["synthetic"] and card["classes"] == ["negative", "positive", "surprise"]
    assert b"mer_core" not in (tmp_path / "out.onnx").read_bytes()  # the exporter notes source paths


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


def test_a_file_that_is_no_whole_model_is_refused_and_never_run(model_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    whole = model_file.read_bytes()
    for content in (pickle.dumps(Touches()), b"", whole[:-9], whole[:-9] + b"123456789"):
        Path("bad").write_bytes(content)
        with pytest.raises(UserError, match="not a model written by `mer train`, or it is damaged"):
            load_model("bad")
    Path("bad").write_bytes(whole.replace(rb"\"method\":\"d", rb"\"method\":\"/"))
    with pytest.raises(UserError, match="unknown method"):
        load_model("bad")
    assert not Path("touched").exists()


def test_mistakes_in_training(mer, tmp_path):
    table = trees.table(tmp_path / "data")
    (notes := tmp_path / "notes.txt").write_text("mine")
    assert "did not write it" in mer("train", table, "--method", "flow-svm", "--out", notes, status=2).stderr
    assert notes.read_text() == "mine"
    with pytest.raises(UserError, match="only networks and built-in"):
        train(Custom(model=DummyClassifier()), open_dataset(table))
    pd.read_csv(table).assign(label="happy").to_csv(table, index=False)
    with pytest.raises(UserError, match="two classes"):
        train(DualBranch(), open_dataset(table))


def test_a_still_clip_and_slow_motion_get_a_hint(mer, frames, video, tmp_path):
    trees.write_video(tmp_path / "still.avi", frames[:1] * 12, codec="FFV1")
    write_video(tmp_path / "slow.avi", frames, 5, SIZE)
    videos = [video, tmp_path / "still.avi", tmp_path / "slow.avi"]
    printed = mer("predict", Path(__file__).parent / "samples/models/ststnet.mer", *videos, "--json").stdout
    sound, still, slow = (entry["hint"] for entry in json.loads(printed)["videos"])
    assert not sound and "Hardly anything in this face moves" in still and "slow motion" in slow
