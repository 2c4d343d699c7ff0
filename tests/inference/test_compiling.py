import dataclasses
import os
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from flax import nnx

from tfmjax import cache
from tfmjax.inference import compiling
from tfmjax.model import SIZES

calls = []


class Holder(nnx.Module):
    def __init__(self, config):
        self.config = config


def scaled(holder, x, *, power):
    calls.append(1)
    return {"value": holder.config.peers * x**power, "nothing": None}


def run(x=3.0, power=2, peers=1, program=None):
    """Each call makes a new program, as a new process would."""
    holder = Holder(dataclasses.replace(SIZES["tiny"], peers=peers))
    return (program or compiling.Program(scaled))(holder, np.float32(x), power=power)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    calls.clear()
    monkeypatch.setenv("TFMJAX_CACHE_DIR", str(tmp_path))
    return tmp_path / "programs"


def test_a_second_process_neither_traces_nor_compiles(folder):
    assert [run(3), run(4)] == [{"value": 9, "nothing": None}, {"value": 16, "nothing": None}]
    assert len(calls) == 1
    assert folder.stat().st_mode & 0o777 == 0o700


def test_other_settings_shapes_or_code_get_their_own_program(monkeypatch):
    assert [run()["value"], run(power=3)["value"], run(peers=2)["value"], *run([1, 2])["value"]] == [9, 27, 18, 1, 4]
    monkeypatch.setattr(compiling, "_source", lambda: "another release")
    run()
    assert len(calls) == 5


@pytest.mark.parametrize("entry", [min, max], ids=["call", "program"])
def test_an_entry_cut_short_is_mended_once(folder, entry):
    run()
    path = entry(folder.iterdir(), key=lambda path: path.stat().st_size)
    path.write_bytes(path.read_bytes()[:50])
    assert run()["value"] == run()["value"] == 9
    assert len(calls) == 2


def test_a_change_to_the_source_that_leaves_a_program_alone_compiles_nothing(monkeypatch):
    run()
    monkeypatch.setattr(compiling, "_source", lambda: "another release")
    monkeypatch.delattr(jax.stages.Lowered, "compile")
    assert run()["value"] == 9


def test_a_folder_that_cannot_be_written_changes_no_result(folder):
    folder.write_text("not a folder")
    assert run()["value"] == 9


def test_a_folder_that_others_can_write_is_not_trusted(folder):
    run()
    folder.chmod(0o777)
    assert run()["value"] == 9 and len(calls) == 2


def test_the_cache_can_be_turned_off(monkeypatch, tmp_path):
    monkeypatch.setenv("TFMJAX_CACHE_DIR", "off")
    monkeypatch.chdir(tmp_path)
    assert run() == run() and len(calls) == 2 and not list(tmp_path.iterdir())


def test_past_its_bound_the_cache_drops_what_was_used_least_recently(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 2500)
    for age, key in enumerate("ab"):
        cache.write(key, bytes(1000))
        os.utime(folder / key, (age, age))
    cache.read("a")
    cache.write("c", bytes(1000))
    assert sorted(entry.name for entry in folder.iterdir()) == ["a", "c"]


def test_threads_share_one_compilation(monkeypatch):
    monkeypatch.setenv("TFMJAX_CACHE_DIR", "off")
    program = compiling.Program(scaled)
    with ThreadPoolExecutor(4) as pool:
        assert [each["value"] for each in pool.map(lambda x: run(x, program=program), range(4))] == [0, 1, 4, 9]
    assert len(calls) == 1
