"""A pretrained sentence encoder, run through ONNX Runtime."""

import contextlib
import json
from pathlib import Path

import numpy as np

from tfmjax.atomic import digest

try:
    import huggingface_hub
    import onnxruntime
    import tokenizers
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"text_model needs {error.name}, which comes with tfmjax's `text` extra.", name=error.name
    ) from error

_GRAPHS = ("onnx/model.onnx", "model.onnx")
_POOLING = "1_Pooling/config.json"
_MOST_TOKENS = 128
_BATCH = 32
_MOST_REMEMBERED = 50_000
# Each takes `[texts, tokens, width]` and the mask of real tokens. Normalising turns a sum into the mean.
_POOLINGS = {
    "mean": lambda hidden, mask: np.einsum("tsd,ts->td", hidden, mask.astype(hidden.dtype)),
    "cls": lambda hidden, mask: hidden[:, 0],
    "max": lambda hidden, mask: np.where(mask[..., None], hidden, -np.inf).max(axis=1),
    "lasttoken": lambda hidden, mask: hidden[np.arange(len(mask)), mask.sum(axis=1) - 1],
}


def _model_file(text_model: str, names: tuple[str, ...], revision: str | None) -> Path:
    """The first of `names` that the folder, or the repository on Hugging Face, holds."""
    folder, reason = Path(text_model).expanduser(), "it is a folder without that file"
    for name in names:
        if (folder / name).is_file():
            return folder / name
        if not folder.is_dir():
            try:
                return Path(huggingface_hub.hf_hub_download(text_model, name, revision=revision))
            except (OSError, ValueError, huggingface_hub.errors.EntryNotFoundError) as error:
                reason = f"it is no folder, and Hugging Face answers: {str(error).splitlines()[0]}"
    raise ValueError(f"text_model={text_model!r} gives no {names[0]}, as Xenova/all-MiniLM-L6-v2 does: {reason}")


def _own_pooling(text_model: str, revision: str | None) -> str:
    """As sentence-transformers records it. A bare ONNX export leaves that to the model that its card names."""
    config = None
    with contextlib.suppress(ValueError):
        config = _model_file(text_model, (_POOLING,), revision)
    if config is None and revision is not None:
        with contextlib.suppress(ValueError):
            base = huggingface_hub.ModelCard.load(_model_file(text_model, ("README.md",), revision)).data.base_model
            config = _model_file(base if isinstance(base, str) else base[0], (_POOLING,), None) if base else None
    if config is None:
        return "mean"
    settings = json.loads(config.read_text(encoding="utf-8"))
    modes = [key.split("_")[2] for key, chosen in settings.items() if key.startswith("pooling_mode_") and chosen]
    pooling = "+".join(modes) or str(settings.get("pooling_mode", "mean"))
    if pooling not in _POOLINGS:
        raise ValueError(f"text_model={text_model!r} pools by {pooling}; tfmjax knows {', '.join(_POOLINGS)}.")
    return pooling


class SentenceEncoder:
    """Maps strings to unit vectors. `revision` and `pooling` default to the model's latest and its own."""

    def __init__(self, text_model: str, revision: str | None = None, pooling: str | None = None) -> None:
        vocabulary = _model_file(text_model, ("tokenizer.json",), revision)
        # The hub's cache names a snapshot's folder after its commit.
        self.revision = None if Path(text_model).expanduser().is_dir() else vocabulary.parent.name
        graph = _model_file(text_model, _GRAPHS, self.revision)
        self.pooling = pooling or _own_pooling(text_model, self.revision)
        # A large graph keeps its weights in files beside it.
        self.files = [vocabulary, *sorted(graph.parent.glob(f"{graph.name}*"))]
        self.digest, self._written = digest(self.files), self._times()
        self._session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
        tokenizer = tokenizers.Tokenizer.from_file(str(vocabulary))
        tokenizer.truncation, tokenizer.padding = tokenizers.Truncation(_MOST_TOKENS), tokenizers.Padding()
        self._tokenizer = tokenizer.compile()
        # Fitting and transforming meet the same strings, as do the folds of a cross-validation.
        self._remembered: dict[str, np.ndarray] = {}

    def is_stale(self) -> bool:
        """Whether the files have been replaced since they were read, as by a later `save` to the same folder."""
        return all(map(Path.exists, self.files)) and self._times() != self._written

    def _times(self) -> list[int]:
        return [file.stat().st_mtime_ns for file in self.files]

    def __call__(self, texts: list[str]) -> np.ndarray:
        known = {text: self._remembered[text] for text in texts if text in self._remembered}
        new = sorted(set(texts) - known.keys(), key=lambda text: (len(text), text))
        for start in range(0, len(new), _BATCH):
            batch = new[start : start + _BATCH]
            known.update(zip(batch, self._embed(batch), strict=True))
        if len(self._remembered) + len(new) <= _MOST_REMEMBERED:
            self._remembered.update(known)
        return np.array([known[text] for text in texts])

    def _embed(self, texts: list[str]) -> np.ndarray:
        tokens = self._tokenizer.encode_batch(texts)
        mask = np.array([each.attention_mask for each in tokens], np.int64)
        ids = np.array([each.ids for each in tokens], np.int64)
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        hidden = self._session.run(None, {each.name: feeds[each.name] for each in self._session.get_inputs()})[0]
        pooled = hidden if hidden.ndim == 2 else _POOLINGS[self.pooling](hidden, mask)
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)


_LOADED: dict[tuple[str, str | None, str | None], SentenceEncoder] = {}


def sentence_encoder(text_model: str, revision: str | None = None, pooling: str | None = None) -> SentenceEncoder:
    """The last model stays loaded, both as it was asked for and as a fit pins it."""
    encoder = _LOADED.get((text_model, revision, pooling))
    if encoder is None or encoder.is_stale():
        encoder = SentenceEncoder(text_model, revision, pooling)
        _LOADED.clear()
        _LOADED[text_model, revision, pooling] = _LOADED[text_model, encoder.revision, encoder.pooling] = encoder
    return encoder
