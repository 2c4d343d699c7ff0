import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tfmjax import TFMRegressor
from tfmjax.tables import TableEncoder

sentences = pytest.importorskip("tfmjax.tables.sentences", exc_type=ImportError)

ANIMALS = """dog cat horse cow sheep goat pig lion tiger bear wolf fox deer rabbit mouse rat elephant giraffe zebra
gorilla camel donkey otter beaver badger squirrel leopard panda kangaroo whale dolphin eagle owl sparrow penguin frog
lizard snake turtle shark salmon moose bison hyena jaguar koala lemur parrot raccoon monkey""".split()  # noqa: SIM905
COUNTRIES = """France Spain Italy Germany Poland Norway Sweden Finland Denmark Ireland Portugal Greece Austria Hungary
Romania Russia China Japan India Nepal Thailand Vietnam Indonesia Australia Canada Mexico Brazil Argentina Peru Colombia
Egypt Kenya Nigeria Ghana Morocco Iran Iraq Israel Cuba Bolivia Belgium Ukraine Pakistan Ethiopia Uganda Iceland Serbia
Croatia Malaysia Ecuador""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def text_model():
    try:
        sentences.sentence_encoder("Xenova/all-MiniLM-L6-v2")
    except ValueError as error:
        pytest.skip(f"The model cannot be downloaded: {error}")
    return "Xenova/all-MiniLM-L6-v2"


@pytest.fixture
def words():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"word": ANIMALS + COUNTRIES, "x": random.normal(size=100)}).sample(frac=1, random_state=0)
    return frame, 0.1 * random.normal(size=100)


def test_an_embedding_reflects_meaning_and_not_its_batch(text_model):
    dog, puppy, taxes = sentences.SentenceEncoder(text_model)(["a dog", "a puppy", "the tax returns " * 200])
    assert dog @ puppy > 0.6 > 0.3 > dog @ taxes
    assert_allclose(sentences.SentenceEncoder(text_model)(["a dog"])[0], dog, atol=1e-5)


def test_the_text_model_is_kept_where_meaning_matters_and_survives_saving(words, bare, text_model, tmp_path):
    frame, noise = words
    y = frame["word"].isin(ANIMALS) + noise
    model = bare(frame[:80], y[:80], text_model=text_model)
    assert model.fit_report_["text_model"]["kept"]
    assert model.score(frame[80:], y[80:]) > 0.6
    model.save(tmp_path)
    assert_array_equal(TFMRegressor.load(tmp_path).predict(frame), model.predict(frame))


def test_a_text_model_that_does_not_help_leaves_no_trace(words, bare, text_model):
    frame, noise = words
    y = np.sin(3 * frame["x"]) + noise
    model = bare(frame, y, text_model=text_model)
    assert not model.fit_report_["text_model"]["kept"]
    assert_array_equal(model.predict(frame), bare(frame, y).predict(frame))


def test_a_folder_without_a_model_is_refused(words, bare, tmp_path):
    with pytest.raises(ValueError, match=r"gives no tokenizer\.json"):
        bare(*words, text_model=str(tmp_path))


@pytest.fixture
def folder(text_model, tmp_path):
    """The model as a folder of its own."""
    (tmp_path / "model").mkdir()
    for file in sentences.sentence_encoder(text_model).files:
        (tmp_path / "model" / file.name).symlink_to(file)
    return tmp_path / "model"


def test_a_model_is_pooled_as_its_own_configuration_says(folder):
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true, "pooling_mode_mean_tokens": false}')
    ids = np.array([[101, 3899, 102]])  # [CLS] dog [SEP]
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    first = sentences.onnxruntime.InferenceSession(folder / "model.onnx").run(None, feeds)[0][0, 0]
    assert_allclose(sentences.SentenceEncoder(str(folder))(["dog"])[0], first / np.linalg.norm(first), atol=1e-5)


def test_a_saved_encoder_asks_the_hub_for_the_commit_it_was_fitted_with(words, text_model, monkeypatch):
    arrays, metadata = TableEncoder(text_model=text_model).fit(words[0]).to_tree()
    commit, download, asked = (
        sentences.sentence_encoder(text_model).revision,
        sentences.huggingface_hub.hf_hub_download,
        [],
    )

    def record(*arguments, revision):
        asked.append(revision)
        return download(*arguments, revision=revision)

    monkeypatch.setattr(sentences, "_LOADED", {})
    monkeypatch.setattr(sentences.huggingface_hub, "hf_hub_download", record)
    TableEncoder.from_tree(arrays, metadata).transform(words[0])
    assert len(commit) == 40 and set(asked) == {commit}


def test_a_model_from_a_folder_is_saved_with_the_fit_and_a_changed_one_is_refused(words, bare, folder, tmp_path):
    frame, noise = words
    model = bare(frame[:80], (frame["word"].isin(ANIMALS) + noise)[:80], text_model=str(folder))
    expected, vocabulary = model.predict(frame), (folder / "tokenizer.json").read_bytes()
    model.save(tmp_path / "fit")
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer.json").write_bytes(vocabulary.replace(b'"dog"', b'"dogg"'))
    with pytest.raises(ValueError, match="changed since the fit"):
        model.predict(frame)
    assert str(tmp_path) not in (tmp_path / "fit/fit.json").read_text()
    assert_array_equal(TFMRegressor.load(tmp_path / "fit").predict(frame), expected)
