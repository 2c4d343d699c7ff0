import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tfmjax import DistilledRegressor, TFMRegressor
from tfmjax.cli import predict
from tfmjax.distil import training
from tfmjax.scores import crps


def draw(rows, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {"a": random.normal(size=rows), "b": random.normal(size=rows), "town": random.choice(list("xyz"), rows)}
    )
    return frame, np.maximum(
        1 + np.sin(frame["a"]) + frame["b"] + (frame["town"] == "x") + 0.3 * random.normal(size=rows), 0
    ).to_numpy()


TRAIN, (NEW, NEW_Y) = draw(300, 0), draw(500, 1)


@pytest.fixture(scope="module", autouse=True)
def short_lessons():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "_QUERIES", 6000)
        patch.setattr(training, "_STEPS", 400)
        yield


@pytest.fixture(scope="module")
def teacher():
    return TFMRegressor(recipe=False).fit(*TRAIN)


@pytest.fixture(scope="module")
def student(teacher):
    return teacher.distil()


def test_a_student_scores_nearly_as_its_teacher_and_says_so(teacher, student):
    own, theirs = student.predict_quantiles(NEW), teacher.predict_quantiles(NEW)
    assert crps(own, NEW_Y).mean() < 1.05 * crps(theirs, NEW_Y).mean()
    assert (
        student.fit_report_["crps_ratio"] == pytest.approx(1, abs=0.08) and student.fit_report_["held_out_rows"] == 60
    )
    assert own.min() == 0 and np.mean(own == 0) == pytest.approx(np.mean(theirs == 0), abs=0.02)


@pytest.mark.parametrize("levels", [[0.9, 0.1, 0.9], [0.0123, 0.5], 0.3])
def test_a_few_levels_agree_with_the_whole_distribution(student, levels):
    assert_allclose(student.predict_quantiles(NEW, levels), student.predict_distribution(NEW).ppf(levels), atol=1e-5)


def test_intervals_hold_where_a_value_is_lost(student):
    low, high = student.predict_interval(NEW.assign(b=np.nan)).T
    assert np.mean((low <= NEW_Y) & (high >= NEW_Y)) > 0.85


def test_a_far_row_is_refused_by_name(student):
    far = NEW[:3].assign(b=[0, 50, 0])
    assert student.outside_training(far).tolist() == [False, True, False]
    with pytest.raises(ValueError, match="position 1, in column 'b'"):
        student.predict(far)


def test_a_saved_student_is_the_same_and_holds_no_training_row(student, tmp_path):
    student.save(tmp_path / "student")
    assert_array_equal(DistilledRegressor.load(tmp_path / "student").predict(NEW), student.predict(NEW))
    stored = pickle.dumps(student)
    assert sum(value.tobytes() in stored for value in TRAIN[0]["a"].to_numpy()) <= 1  # the least of them
    with pytest.raises(ValueError, match=r"Read it with DistilledRegressor\.load"):
        TFMRegressor.load(tmp_path / "student")


def test_an_exported_student_runs_without_tfmjax(student, tmp_path):
    student.export(tmp_path / "student.stablehlo")
    np.save(tmp_path / "x.npy", student.encode(NEW[:4].assign(b=[0, np.nan, 1, 50])))
    program = """
import pathlib, sys, jax, numpy as np
sys.modules["tfmjax"] = None
jax.config.update("jax_enable_x64", True)
np.save("quantiles.npy", jax.export.deserialize(pathlib.Path("student.stablehlo").read_bytes()).call(np.load("x.npy")))
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    found = np.load(tmp_path / "quantiles.npy")
    assert_allclose(found[:3], student.predict_quantiles(NEW[:3].assign(b=[0, np.nan, 1])), atol=1e-4)
    assert np.isnan(found[3]).all()


def test_the_command_distils_saves_and_loads(student, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(training, "distil", lambda fit: student.fit_)
    TRAIN[0].assign(y=TRAIN[1]).to_csv("train.csv", index=False)
    NEW.to_csv("test.csv", index=False)
    predict.main(["predict", "--train=train.csv", "--target=y", "--norecipe", "--distil", "--save=student"])
    predict.main(["predict", "--load=student", "--test=test.csv", "--output=out.csv"])
    assert_allclose(pd.read_csv("out.csv")["mean"], student.predict(NEW), atol=1e-5)
    with pytest.raises(SystemExit, match="need the full fit"):
        predict.main(["predict", "--load=student", "--test=test.csv", "--total"])
