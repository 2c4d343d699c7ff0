"""Free text as a few dense features: from its spelling, or from a pretrained sentence encoder."""

import dataclasses
import functools
from typing import Any

import numpy as np
import pandas as pd

from tfmjax.tables.cells import as_text

COMPONENTS = 16
_NGRAMS: dict[str, Any] = {"analyzer": "char_wb", "ngram_range": (3, 4)}


def _by_distinct_cell(column: pd.Series, encode: Any, width: int) -> np.ndarray:
    """Encodes each distinct string once. Gaps stay gaps."""
    codes, distinct = pd.factorize(as_text(column))
    gap = np.full((1, width), np.nan)
    return np.vstack([encode(list(distinct)), gap] if len(distinct) else [gap])[codes]


@dataclasses.dataclass
class Spelling:
    """skrub's string encoder (TF-IDF of character n-grams, then SVD), reduced to the arrays that it learned."""

    name: str
    ngrams: list[str]
    idf: np.ndarray
    directions: np.ndarray

    @classmethod
    def fit(cls, column: pd.Series) -> "Spelling":
        from skrub import StringEncoder  # Slow to import, and most tables hold no text.

        encoder = StringEncoder(n_components=COMPONENTS, random_state=0, **_NGRAMS)
        encoder.fit(as_text(column).dropna().astype(object))
        ngrams = encoder.vectorizer_.get_feature_names_out().tolist()
        directions = encoder.tsvd_.components_.T if hasattr(encoder, "tsvd_") else np.eye(len(ngrams))
        return cls(str(column.name), ngrams, encoder.vectorizer_.idf_, np.ascontiguousarray(directions, np.float32))

    @property
    def categorical(self) -> list[bool]:
        return [False] * self.directions.shape[1]

    @functools.cached_property
    def _vectorizer(self) -> Any:
        from sklearn.feature_extraction.text import TfidfVectorizer

        vectorizer = TfidfVectorizer(vocabulary=self.ngrams, **_NGRAMS)
        vectorizer.idf_ = self.idf
        return vectorizer

    def __call__(self, column: pd.Series) -> np.ndarray:
        return _by_distinct_cell(
            column, lambda texts: self._vectorizer.transform(texts) @ self.directions, len(self.categorical)
        )


@dataclasses.dataclass
class Meaning:
    """The leading principal components of a sentence encoder's embeddings."""

    name: str
    text_model: str
    directions: np.ndarray

    @classmethod
    def fit(cls, column: pd.Series, text_model: str) -> "Meaning":
        from sklearn.decomposition import PCA

        from tfmjax.tables.sentences import sentence_encoder

        embeddings = sentence_encoder(text_model)(list(as_text(column).dropna().unique()))
        components = PCA(min(COMPONENTS, *embeddings.shape), svd_solver="full").fit(embeddings).components_
        return cls(str(column.name), text_model, np.ascontiguousarray(components.T, np.float64))

    @property
    def categorical(self) -> list[bool]:
        return [False] * self.directions.shape[1]

    def __call__(self, column: pd.Series) -> np.ndarray:
        from tfmjax.tables.sentences import sentence_encoder

        embed = sentence_encoder(self.text_model)
        return _by_distinct_cell(column, lambda texts: embed(texts) @ self.directions, len(self.categorical))
