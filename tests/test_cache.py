import errno
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import trees

from mer_core import DualBranch, UserError, evaluate, open_dataset, train
from mer_core.lab.files import write_atomically
from mer_core.lab.run import store

TINY = DualBranch(size=16, epochs=1)


@pytest.fixture
def table(tmp_path, empty_store):
    return trees.table(tmp_path / "data")


def test_the_listing_adds_up_and_pruning_takes_only_what_is_named(mer, table, empty_store):
    dataset = open_dataset(table)
    evaluate(TINY, dataset), evaluate("flow-svm", dataset), train(TINY, dataset)
    files = [file for file in empty_store.glob("*/*") if file.parent.name != "locks"]
    listing = mer("cache").stdout
    assert re.search(r"folds flow-svm +3 entries", listing) and re.search(
        r"weights dual-branch +1 entries", listing
    )
    assert re.search(
        rf"in all +{len(files)} entries +{sum(file.stat().st_size for file in files) / 1e6:.1f} MB", listing
    )
    assert "did you mean 'flow-svm'" in mer("cache", "--prune", "all", "--method", "flow", status=2).stderr
    mer("cache", "--prune", "folds", "--method", "dual-branch")
    assert [len(list(empty_store.glob(f"{kind}/*"))) for kind in ("folds", "weights")] == [3, 1]
    os.utime(old := next(empty_store.glob("inputs/*")), (0, 0))
    mer("cache", "--prune", "all", "--older-than", 30)
    assert not old.exists() and sum(file.exists() for file in files) == len(files) - 4 - 1
    (empty_store / "inputs/mine.npy").touch()
    mer("cache", "--prune", "all")
    assert [file.name for file in empty_store.glob("*/*") if file.parent.name != "locks"] == ["mine.npy"]


def test_an_entry_with_one_wrong_byte_is_computed_again(table, empty_store):
    expected, model = evaluate(TINY, open_dataset(table)), train(TINY, open_dataset(table))
    for file in empty_store.glob("*/*.*"):
        content = file.read_bytes()
        if file.suffix == ".json":
            file.write_bytes(content.replace(b"[[0.", b"[[1.").replace(b'"lit": [0, ', b'"lit": ['))
        elif content:
            file.write_bytes(content[:-9] + bytes([content[-9] ^ 64]) + content[-8:])
    pd.testing.assert_frame_equal(evaluate(TINY, open_dataset(table)), expected)
    np.testing.assert_equal(train(TINY, open_dataset(table)).weights, model.weights)


@pytest.mark.parametrize("content", ["[]", "{}", "7", '{"format": 1}'])
def test_a_fold_that_is_other_json_is_computed_again(table, empty_store, content):
    expected = evaluate("flow-svm", open_dataset(table))
    next(empty_store.glob("folds/*")).write_text(content)
    pd.testing.assert_frame_equal(evaluate("flow-svm", open_dataset(table)), expected)


def test_a_full_disk_gives_a_message_and_damages_nothing(table, empty_store, monkeypatch):
    def write_half(path, content):
        write_bytes(path, content[: len(content) // 2])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    dataset, write_bytes = open_dataset(table), Path.write_bytes
    evaluate("flow-svm", dataset)
    before = {file: file.read_bytes() for file in empty_store.glob("*/*") if file.parent.name != "locks"}
    monkeypatch.setattr(Path, "write_bytes", write_half)
    for attempt in (
        lambda: evaluate(TINY, dataset),
        lambda: evaluate("flow-svm", dataset, seeds=2),
        lambda: store.save_record("folds", next(empty_store.glob("folds/*")).stem, {}),
    ):
        with pytest.raises(UserError, match=r"^cannot write to .*: No space left"):
            attempt()
    assert {
        file: file.read_bytes() for file in empty_store.glob("*/*") if file.parent.name != "locks"
    } == before


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_only_its_owner_can_read_the_store(table, empty_store):
    train(TINY, open_dataset(table))
    entries = [empty_store, *(path for path in empty_store.rglob("*") if path.suffix != ".lock")]
    assert len(entries) > 10 and not [path for path in entries if path.stat().st_mode & 0o077]


def test_pruning_leaves_foreign_files_that_are_named_like_ours(mer, empty_store):
    kinds = {"folds": ".json", "inputs": ".npy", "weights": ".safetensors", "surveys": ".json"}
    files = [empty_store / kind / f"{'ab' * 16}{suffix}" for kind, suffix in kinds.items()]
    for file in [*files, empty_store / "demo" / ("cd" * 16) / "notes.txt"]:
        file.parent.mkdir(parents=True)
        file.write_text('{"mine": 1}')
    mer("cache", "--prune", "all")
    assert len(list(empty_store.rglob("*.*"))) == 5


def test_a_file_system_without_locks_still_trains(table, monkeypatch):
    def refuse(*_, **__):
        raise NotImplementedError

    monkeypatch.setattr("filelock.FileLock.acquire", refuse)
    assert len(evaluate("flow-svm", open_dataset(table))) == 6


def test_a_file_that_another_process_holds_is_replaced_once_it_is_free(tmp_path, monkeypatch):
    replace, refusals = Path.replace, [PermissionError, PermissionError]

    def as_on_windows(draft, target):
        if refusals:
            raise refusals.pop()
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    write_atomically(tmp_path / "page", b"new")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"new"] and not refusals
