"""Free text as a few dense features: from its character n-grams, or from a pretrained sentence encoder."""

import dataclasses
import functools
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from tfmjax.atomic import digest
from tfmjax.tables.cells import as_text

if TYPE_CHECKING:
    from tfmjax.tables.sentences import SentenceEncoder

COMPONENTS = 16
_NGRAMS: dict[str, Any] = {"analyzer": "char_wb", "ngram_range": (3, 4)}


def _by_distinct_cell(column: pd.Series, encode: Any, width: int) -> np.ndarray:
    """Encodes each distinct string once. Gaps stay gaps."""
    codes, distinct = pd.factorize(as_text(column))
    gap = np.full((1, width), np.nan)
    return np.vstack([encode(list(distinct)), gap] if len(distinct) else [gap])[codes]


@dataclasses.dataclass
class NgramFeatures:
    """skrub's string encoder (TF-IDF of character n-grams, then SVD), reduced to the arrays that it learned."""

    kind: ClassVar[str] = "n-grams"
    name: str
    ngrams: list[str]
    idf: np.ndarray
    directions: np.ndarray

    @classmethod
    def fit(cls, column: pd.Series) -> "NgramFeatures":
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
class Embeddings:
    """The leading principal components of a sentence encoder's embeddings.

    Attributes:
        pooling: How the model makes one vector of a cell's tokens.
        revision: The model's commit, if it came from Hugging Face.
        digest: A hash of the model's files. A fit from before they were pinned has none.
    """

    kind: ClassVar[str] = "embeddings"
    name: str
    text_model: str
    directions: np.ndarray
    pooling: str = "mean"
    revision: str | None = None
    digest: str | None = None

    @classmethod
    def fit(cls, column: pd.Series, text_model: str) -> "Embeddings":
        from sklearn.decomposition import PCA

        from tfmjax.tables.sentences import sentence_encoder

        embed = sentence_encoder(text_model)
        embeddings = embed(list(as_text(column).dropna().unique()))
        components = PCA(min(COMPONENTS, *embeddings.shape), svd_solver="full").fit(embeddings).components_
        directions = np.ascontiguousarray(components.T, np.float64)
        return cls(str(column.name), text_model, directions, embed.pooling, embed.revision, embed.digest)

    @property
    def categorical(self) -> list[bool]:
        return [False] * self.directions.shape[1]

    def _load(self) -> "SentenceEncoder":
        from tfmjax.tables.sentences import sentence_encoder

        embed = sentence_encoder(self.text_model, self.revision, self.pooling)
        self._check(embed.digest)
        return embed

    def _check(self, found: str) -> None:
        if self.digest not in (None, found):
            raise ValueError(f"The files of text_model={self.text_model!r} have changed since the fit. Fit again.")

    def __call__(self, column: pd.Series) -> np.ndarray:
        embed = self._load()
        return _by_distinct_cell(column, lambda texts: embed(texts) @ self.directions, len(self.categorical))

    def copy_model(self, folder: Path) -> bool:
        """Copies a model that came from a folder, and tells whether it did. The hub keeps every other."""
        if self.revision is not None or not Path(self.text_model).expanduser().is_dir():
            return False
        if not folder.exists():
            folder.mkdir()
            self._check(digest([Path(shutil.copyfile(file, folder / file.name)) for file in self._load().files]))
        return True
