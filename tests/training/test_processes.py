"""Runs in processes of their own: kills, full disks, several devices and several hosts."""

import signal
import socket

import numpy as np
import pytest

from tests.training import toy


def steps_in(workdir):
    return sorted(entry.name for entry in (workdir / "checkpoints").iterdir())


def test_a_run_killed_during_a_save_resumes_exactly(tmp_path, unbroken):
    [(status, output)] = toy.finish(toy.launch(tmp_path, "--checkpoint_minutes=0", fault="kill:3"))
    assert status == -signal.SIGKILL, output
    whole, partial = steps_in(tmp_path)
    assert (whole, partial[:2]) == ("2", "3.")
    np.testing.assert_array_equal(toy.weights(tmp_path), toy.weights(unbroken / "checkpoints" / "2"))

    toy.train(tmp_path)
    assert steps_in(tmp_path) == ["8"]
    for item in ("params", "optimizer"):
        np.testing.assert_array_equal(toy.weights(tmp_path, item), toy.weights(unbroken, item))


def test_a_full_disk_fails_the_command_and_the_last_whole_checkpoint_resumes(tmp_path, unbroken):
    [(status, output)] = toy.finish(toy.launch(tmp_path, "--checkpoint_minutes=0", fault="full:2"))
    assert status == 1, output
    assert "error: Could not save step 2" in output
    toy.train(tmp_path)
    np.testing.assert_array_equal(toy.weights(tmp_path), toy.weights(unbroken))


@pytest.mark.parametrize(("devices", "backend"), [(4, "tpu_interpret"), (4, "gpu_interpret"), (8, "xla")])
def test_several_devices_give_what_one_gives(tmp_path, unbroken, devices, backend):
    # Six tables divide among neither four devices nor eight, so the padding is under test too.
    [(status, output)] = toy.finish(toy.launch(tmp_path, f"--backend={backend}", devices=devices))
    assert status == 0, output
    assert f"{devices} x cpu" in output
    np.testing.assert_allclose(toy.weights(tmp_path), toy.weights(unbroken), atol=1e-4)


def two_hosts(workdir, *flags, fault=""):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    flags = (*flags, f"--coordinator={address}", "--processes=2")
    return [
        toy.launch(workdir, *flags, f"--process_id={host}", fault=fault, JAX_COORDINATOR_BIND_ADDRESS=address)
        for host in range(2)
    ]


def test_two_hosts_give_what_one_gives_across_a_kill_and_a_resume(tmp_path, tables):
    flags = (f"--tables={tables}", "--snapshots=2,4")
    first, second = two_hosts(tmp_path / "two", *flags, fault="kill:4")
    try:
        [(status, output)] = toy.finish(first)
    finally:
        second.kill()
        toy.finish(second)
    assert status == -signal.SIGKILL, output

    (status, output), (other_status, other_output) = toy.finish(*two_hosts(tmp_path / "two", *flags))
    assert (status, other_status) == (0, 0), output + other_output
    assert "on 2 host(s)" in output
    assert "Resuming at step 2" in output
    assert "Resuming" not in other_output

    toy.train(tmp_path / "one", *flags)
    np.testing.assert_allclose(toy.weights(tmp_path / "two"), toy.weights(tmp_path / "one"), atol=1e-4)
