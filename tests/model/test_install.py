"""Installing models in a folder that is locked, full or holds a damaged file."""

import errno
import fcntl
import os
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from medpredict.model.store import install, load


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_run_waits_for_another_and_keeps_its_model(tmp_path, other_model):
    descriptor = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    with ThreadPoolExecutor() as pool:
        second = pool.submit(install, [load("breast-cancer")], tmp_path)
        finished_early = wait([second], 1).done
        (tmp_path / "diabetes.joblib").write_bytes(other_model.read_bytes())
        os.close(descriptor)
    assert (finished_early, second.result().copied) == (set(), {})
    assert load("diabetes", tmp_path).version == load(other_model).version


@pytest.mark.parametrize("room", range(3))
def test_a_full_disk_leaves_the_folder_as_it_was(model_dir, other_model, monkeypatch, room):
    before, files = contents(model_dir), iter(range(room))

    def fsync(_):
        if next(files, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="No space"):
        install([load(other_model), load("breast-cancer")], model_dir)
    assert contents(model_dir) == before


def test_replaced_files_are_kept_even_if_damaged(model_dir, other_model):
    path = model_dir / "diabetes.joblib"
    old = path.read_bytes()
    kept = install([load(other_model)], model_dir).kept["diabetes"]
    assert kept == model_dir / "previous" / f"diabetes-{load('diabetes').version}.joblib"
    path.write_bytes(b"damaged")
    damaged = install([load(other_model)], model_dir).kept["diabetes"]
    assert (kept.read_bytes(), damaged.read_bytes()) == (old, b"damaged")
