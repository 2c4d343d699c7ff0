import itertools
import shutil
import sys
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

from tests.training import toy
from tfmjax import checkpoint
from tfmjax.training import loop


def scalars(workdir):
    events = EventAccumulator(str(workdir / "tensorboard")).Reload()
    return {
        tag: {event.step: make_ndarray(event.tensor_proto).item() for event in events.Tensors(tag)}
        for tag in events.Tags()["tensors"]
    }


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_training_finds_the_slope_and_reports_each_shape(tmp_path, capsys):
    toy.train(tmp_path, "--steps=200", "--shapes=6x4x2x6,3x8x2x4,6x4x2x6", "--log_steps=20", "--time_shapes")
    kernel = checkpoint.read_arrays(tmp_path / "checkpoints/200/params")["layer"]["kernel"].sum(0)
    np.testing.assert_allclose(kernel[:, 0], [2, 0], atol=0.1)

    logged, printed = scalars(tmp_path), capsys.readouterr().out
    assert logged["loss"][200] < 0.3 * logged["loss"][20]
    assert set(logged) == {
        *("loss", "gradient_norm", "tables_per_second", "skipped_steps", "learning_rate"),
        *("synthetic/6x4x2x6", "synthetic/3x8x2x4"),
    }
    assert f"loss {logged['loss'][200]:.4f}" in printed
    assert printed.count("of it drawing") == 2


def test_a_terminal_gets_a_bar_with_loss_speed_and_time_left(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    toy.train(tmp_path)
    last = capsys.readouterr().err.split("\r")[-1]
    assert all(part in last for part in ("100%", "step 8, loss", "tables/s", "left"))


def test_snapshots_outlive_later_checkpoints_and_a_resume_that_omits_them(tmp_path, unbroken):
    shutil.copytree(unbroken, tmp_path, dirs_exist_ok=True)
    shutil.rmtree(tmp_path / "checkpoints/8")
    toy.train(tmp_path, "--checkpoint_minutes=0")
    assert {step.name for step in (tmp_path / "checkpoints").iterdir()} == {"2", "4", "8"}
    np.testing.assert_array_equal(toy.weights(tmp_path), toy.weights(unbroken))


def test_a_finished_run_is_left_as_it_is(unbroken, monkeypatch):
    before = contents(unbroken / "checkpoints")
    monkeypatch.delattr(loop, "Programs")
    assert toy.train(unbroken).step == 8
    assert contents(unbroken / "checkpoints") == before


@pytest.mark.parametrize("flag", ["--steps=9", "--seed=1", "--shapes=6x4x2x5", "--optimizer=adamw"])
def test_a_workdir_of_another_configuration_is_refused_untouched(unbroken, flag):
    before = contents(unbroken)
    with pytest.raises(ValueError, match=f"another configuration: {flag[2:].partition('=')[0]} was"):
        toy.train(unbroken, flag)
    assert contents(unbroken) == before


@pytest.fixture
def own_prior(tmp_path, monkeypatch):
    """Writes a prior whose settings lie in a second module, and gives the flag that names it."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "own_prior.py").write_text(
        "from own_settings import scale\n"
        "from tests.training import toy\n"
        "def draw(key, shape):\n"
        "    table = toy.prior(key, shape)\n"
        "    return table._replace(x=table.x * scale(shape))\n"
    )

    def write(scale):
        (tmp_path / "own_settings.py").write_text(f"import numpy as np\nscale = lambda shape: {scale}\n")
        for name in ("own_prior", "own_settings"):
            sys.modules.pop(name, None)
        return "--prior=own_prior.draw", "--shapes=6x4x2x6,3x8x2x4", "--snapshots=2"

    return write


def test_an_edited_prior_is_refused_and_a_new_comment_is_not(tmp_path, own_prior):
    run = tmp_path / "run"
    toy.train(run, *own_prior("np.array([1.0, 2.0])"))
    before = contents(run)
    for edited in ("np.array([1.0, 2.001])", "np.array([1.0, 2.0 if shape.rows == 6 else 3.0])"):
        with pytest.raises(ValueError, match="another configuration: prior_code was"):
            toy.train(run, *own_prior(edited))
    assert contents(run) == before
    shutil.rmtree(run / "checkpoints/8")
    assert toy.train(run, *own_prior("np.array([1.0, 2.0])  # A reason.")).step == 8


def test_under_another_jax_a_run_resumes_and_says_that_its_prior_went_unchecked(unbroken, monkeypatch, capsys):
    toy.train(unbroken)
    assert "Cannot tell" not in capsys.readouterr().out
    monkeypatch.setattr(jax, "__version__", "9.9.9")
    monkeypatch.setattr(loop.Prior, "fingerprint", lambda *_: "another trace")
    assert toy.train(unbroken).step == 8
    assert "Cannot tell whether prior_code changed" in capsys.readouterr().out


def test_a_checkpoint_is_refused_as_a_workdir(unbroken):
    with pytest.raises(ValueError, match="init_from"):
        toy.train(unbroken / "checkpoints/2")


@pytest.mark.parametrize(("given", "meant"), [("out", "here/out"), ("~/out", "home/out")])
def test_a_relative_workdir_works(tmp_path, monkeypatch, given, meant):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    toy.train(given, "--steps=1")
    assert checkpoint.find_checkpoint(given) == (tmp_path / meant / "checkpoints/1").resolve()


def test_accumulated_batches_give_the_mean_over_all_their_tables(tmp_path):
    toy.train(tmp_path, "--steps=1", "--accumulate=3", "--seed=5")
    kernel, bias = np.split(checkpoint.read_arrays(tmp_path / "checkpoints/1/optimizer")["initial"], [8])
    initial = {"layer": {"kernel": kernel.reshape(2, 2, 2), "bias": bias.reshape(2, 2)}}
    shape = toy.settings(tmp_path)[0].shapes[0].shape

    @jax.jit
    @jax.value_and_grad
    def mean_loss(params):
        def table(batch, index):
            return toy.prior(jax.random.fold_in(jax.random.fold_in(jax.random.key(5), batch), index), shape)

        return toy.learner().losses(params, jax.vmap(table)(*jnp.divmod(jnp.arange(18), 6))).mean()

    loss, gradient = mean_loss(initial)
    logged = scalars(tmp_path)
    assert logged["loss"][1] == pytest.approx(float(loss), rel=1e-5)
    norm = np.sqrt(sum(np.sum(np.square(leaf)) for leaf in jax.tree.leaves(gradient)))
    assert logged["gradient_norm"][1] == pytest.approx(norm, rel=1e-5)


def test_runs_that_differ_in_rates_seed_or_length_compile_the_same_programs(tmp_path, monkeypatch):
    programs, compile_program = [], jax.stages.Lowered.compile
    monkeypatch.setattr(
        jax.stages.Lowered, "compile", lambda p, *o: programs.append(p.as_text()) or compile_program(p, *o)
    )
    toy.train(tmp_path / "first")
    first = sorted(programs)
    programs.clear()
    changes = ("--seed=3", "--steps=2", "--learning_rate=0.5", "--weight_decay=0", "--clip_norm=9", "--accumulate=2")
    toy.train(tmp_path / "second", *changes)
    assert sorted(programs) == first != []


def three_rows(tables):
    return tables.y.shape[1] == 3


def test_steps_with_a_non_finite_gradient_are_skipped_and_counted(tmp_path):
    assert toy.train(tmp_path, "--shapes=6x4x2x6,3x8x2x4", poison=three_rows).skipped == 4
    assert np.isfinite(toy.weights(tmp_path, "optimizer")).all()
    assert scalars(tmp_path)["skipped_steps"] == {8: 4}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--shapes=6x4x2x6,3x8x2x4", "--max_skipped=2"), r"3 of the last 6 steps .* 3x8x2x4"),
        (("--shapes=3x8x2x4",), "nothing was learned"),
    ],
)
def test_too_many_skipped_steps_stop_the_run(tmp_path, flags, message):
    with pytest.raises(FloatingPointError, match=message):
        toy.train(tmp_path, *flags, poison=three_rows)


def test_a_time_budget_ends_the_schedule_and_counts_time_spent_before_a_resume(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "time", types.SimpleNamespace(monotonic=itertools.count().__next__))
    flags = ("--steps=none", "--max_minutes=1", "--snapshots=30", "--log_steps=1")
    whole = toy.train(tmp_path, *flags)
    rates = list(scalars(tmp_path)["learning_rate"].values())
    assert 60 <= whole.seconds <= 63
    assert max(rates) == pytest.approx(0.1)
    assert max(rates[0], rates[-1]) < 0.01

    shutil.rmtree(tmp_path / "checkpoints" / str(whole.step))
    resumed = toy.train(tmp_path, *flags)
    assert 60 <= resumed.seconds <= 63
    assert whole.step - 5 <= resumed.step <= whole.step


@pytest.mark.parametrize(("flags", "dtype"), [((), "float64"), (("--nofloat64",), "float32")])
def test_the_loss_is_traced_in_float64_unless_told_otherwise(tmp_path, flags, dtype):
    seen = []
    toy.train(tmp_path, "--steps=1", *flags, poison=lambda _: bool(seen.append(jnp.result_type(float))))
    assert seen == [dtype]
    assert toy.weights(tmp_path).dtype == np.float32
    assert not jax.config.jax_enable_x64


def a_short_prior(key, shape):
    table = toy.prior(key, shape)
    return table._replace(y=table.y[1:])


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ("no_such_module.draw", "Cannot import the prior"),
        ("tests.training.toy", "not a function"),
        (f"{__name__}:a_short_prior", r"y has shape \(5,\), not \(6,\)"),
    ],
)
def test_a_bad_prior_is_named(tmp_path, prior, message):
    with pytest.raises(ValueError, match=message):
        toy.train(tmp_path, f"--prior={prior}")
