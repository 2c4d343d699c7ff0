import dataclasses

import jax
import numpy as np
import pytest
from flax import nnx

from tfmjax.inference import traces
from tfmjax.model import SIZES

calls = []


class Holder(nnx.Module):
    def __init__(self, config):
        self.config = config


def scaled(holder, x, *, power):
    calls.append(1)
    return {"value": holder.config.peers * x**power, "nothing": None}


def run(x=3.0, power=2, peers=1):
    """Each call makes a new program, as a new process would."""
    holder = Holder(dataclasses.replace(SIZES["tiny"], peers=peers))
    return jax.jit(traces.traced_once(scaled), static_argnames="power")(holder, np.float32(x), power=power)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    calls.clear()
    monkeypatch.setattr(traces, "_folder", lambda: tmp_path / "traces")
    return tmp_path / "traces"


def test_a_second_process_does_not_trace_again():
    assert [run(3), run(4)] == [{"value": 9, "nothing": None}, {"value": 16, "nothing": None}]
    assert len(calls) == 1


def test_other_settings_shapes_or_code_get_their_own_trace(monkeypatch):
    assert [run()["value"], run(power=3)["value"], run(peers=2)["value"], *run([1, 2])["value"]] == [9, 27, 18, 1, 4]
    monkeypatch.setattr(traces, "_code_digest", lambda: b"another release")
    run()
    assert len(calls) == 5


def test_a_cut_off_trace_is_made_again(folder):
    run()
    (path,) = folder.iterdir()
    path.write_bytes(path.read_bytes()[:50])
    assert run()["value"] == run()["value"] == 9
    assert len(calls) == 2


def test_a_folder_that_cannot_be_written_changes_no_result(folder):
    folder.write_text("not a folder")
    assert run()["value"] == 9
