"""A pretrained sentence encoder, run through ONNX Runtime."""

import functools
from pathlib import Path

import numpy as np

try:
    import huggingface_hub
    import onnxruntime
    import tokenizers
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"text_model needs {error.name}, which comes with tfmjax's `text` extra.", name=error.name
    ) from error

_GRAPHS = ("onnx/model.onnx", "model.onnx")
_MOST_TOKENS = 128
_BATCH = 32
_MOST_REMEMBERED = 50_000


def _model_file(text_model: str, names: tuple[str, ...]) -> str:
    """The first of `names` that the folder, or the repository on Hugging Face, holds."""
    folder, reason = Path(text_model).expanduser(), "it is a folder without that file"
    for name in names:
        if (folder / name).is_file():
            return str(folder / name)
        if not folder.is_dir():
            try:
                return huggingface_hub.hf_hub_download(text_model, name)
            except (OSError, ValueError, huggingface_hub.errors.EntryNotFoundError) as error:
                reason = f"it is no folder, and Hugging Face answers: {str(error).splitlines()[0]}"
    raise ValueError(f"text_model={text_model!r} gives no {names[0]}, as Xenova/all-MiniLM-L6-v2 does: {reason}")


class SentenceEncoder:
    """Maps strings to unit vectors: the mean of the model's token embeddings."""

    def __init__(self, text_model: str) -> None:
        self._session = onnxruntime.InferenceSession(
            _model_file(text_model, _GRAPHS), providers=["CPUExecutionProvider"]
        )
        tokenizer = tokenizers.Tokenizer.from_file(_model_file(text_model, ("tokenizer.json",)))
        tokenizer.truncation, tokenizer.padding = tokenizers.Truncation(_MOST_TOKENS), tokenizers.Padding()
        self._tokenizer = tokenizer.compile()
        # Fitting and transforming meet the same strings, as do the folds of a cross-validation.
        self._remembered: dict[str, np.ndarray] = {}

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
        pooled = hidden if hidden.ndim == 2 else np.einsum("tsd,ts->td", hidden, mask.astype(hidden.dtype))
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)


sentence_encoder = functools.lru_cache(maxsize=2)(SentenceEncoder)
