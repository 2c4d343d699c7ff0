import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import orbax.checkpoint as ocp
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tfmjax import TFMRegressor
from tfmjax.checkpoint import SHIPPED


def test_a_loaded_fit_is_the_saved_one(plain, tmp_path, monkeypatch):
    frame = pd.DataFrame(plain.x[:, :2], columns=["a", "b"]).assign(
        shop=["x", "y"] * 100, day=pd.date_range("2024-01-01", periods=200)
    )
    model = TFMRegressor(bounds=(-10, None), random_state=np.int64(3)).fit(frame, plain.y, time="day")
    monkeypatch.chdir(tmp_path)
    model.save("fit")
    loaded = TFMRegressor.load("fit")
    assert_array_equal(loaded.predict_quantiles(frame), model.predict_quantiles(frame))
    assert (loaded.get_params(), loaded.fit_report_) == (model.get_params(), model.fit_report_)
    assert_array_equal(loaded.feature_importances_, model.feature_importances_)


def test_a_fit_loads_on_another_device_count_without_unpickling(plain, tmp_path):
    plain.model.save(tmp_path / "fit")
    np.save(tmp_path / "x.npy", plain.new_x)
    program = """
import sys, jax, numpy as np
from tfmjax.fit import load_fit
assert jax.device_count() == 8
sys.addaudithook(lambda event, _: event == "pickle.find_class" and sys.exit("unpickled"))
fit = load_fit("fit")
np.save("q.npy", fit.quantiles(np.load("x.npy")))
"""
    environment = os.environ | {
        "TFMJAX_CACHE_DIR": "off",
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": "8",
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
    }
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True)
    assert_allclose(np.load(tmp_path / "q.npy"), plain.q, atol=1e-3)


def test_only_an_earlier_fit_is_replaced(plain, tmp_path):
    plain.model.save(tmp_path / "fit")
    plain.model.save(tmp_path / "fit")
    (tmp_path / "fit" / "notes.txt").write_text("mine")
    for path in (tmp_path / "fit", tmp_path / "fit" / "notes.txt"):
        with pytest.raises(FileExistsError, match="not just a saved fit"):
            plain.model.save(path)
    assert (tmp_path / "fit" / "notes.txt").read_text() == "mine"


def test_a_failed_save_keeps_the_earlier_fit(plain, bare, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    plain.model.save(tmp_path / "fit")
    monkeypatch.setattr(ocp.PyTreeCheckpointer, "save", full_disk)
    with pytest.raises(OSError, match="No space"):
        bare(plain.x, -plain.y).save(tmp_path / "fit")
    assert [path.name for path in tmp_path.iterdir()] == ["fit"]
    assert_array_equal(TFMRegressor.load(tmp_path / "fit").predict_quantiles(plain.new_x), plain.q)


@pytest.mark.parametrize(
    ("metadata", "message"), [(json.dumps({"format_version": 99}), "format version 99"), ("{", "damaged")]
)
def test_an_unreadable_fit_is_refused_with_the_cause(tmp_path, metadata, message):
    (tmp_path / "fit.json").write_text(metadata)
    with pytest.raises(ValueError, match=message):
        TFMRegressor.load(tmp_path)


def test_a_fit_with_any_file_damaged_is_refused(plain, tmp_path):
    plain.model.save(tmp_path)
    for file in filter(Path.is_file, tmp_path.rglob("*")):
        whole = file.read_bytes()
        middle = len(whole) // 2
        file.write_bytes(whole[:middle] + bytes(16) + whole[middle + 16 :])
        with pytest.raises(ValueError, match="damaged"):
            TFMRegressor.load(tmp_path)
        file.write_bytes(whole)


def test_a_saved_fit_holds_no_absolute_path(plain, bare, tmp_path):
    bare(plain.x, plain.y, checkpoint=SHIPPED).save(tmp_path)
    saved = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert bytes(tmp_path.parent) not in saved and bytes(SHIPPED.parent) not in saved
    assert_array_equal(TFMRegressor.load(tmp_path).predict_quantiles(plain.new_x), plain.q)
