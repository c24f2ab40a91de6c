"""privjax as a scikit-learn transformer."""

from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from privjax.data.containers import as_column, is_frame, is_table
from privjax.fitting.fit import fit
from privjax.methods.recipes import from_recipe


class PrivacyEncoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """`privjax.fit` and `Model.transform`, for `Pipeline`, `clone` and `GridSearchCV`.

    The attributes are passed to `fit` as `private`, which metadata routing requests by default.
    Give them as a data frame or an array: cross-validation cannot split a dictionary by rows.

    Args:
      method: a recipe's name.
      settings: that recipe's arguments. The others are those of `privjax.fit`.
      allow_leak: as in `Model.transform`. It matters only with `audit`.

    Attributes:
      model_: the fitted `privjax.Model`.
    """

    __metadata_request__fit = {"private": True, "groups": False}  # noqa: RUF012

    def __init__(
        self,
        method: str = "erase",
        settings: dict[str, Any] | None = None,
        *,
        steps: int | None = None,
        batch_size: int | None = None,
        audit: bool = False,
        allow_leak: bool = False,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.method, self.settings, self.audit = method, settings, audit
        self.allow_leak = allow_leak
        self.steps, self.batch_size, self.random_state = steps, batch_size, random_state

    def fit(self, X: Any, y: Any = None, private: Any = None, groups: Any = None) -> Self:
        if not (private is None or is_table(private)):
            private = pd.DataFrame(as_column(private))
        x = self._checked(X, reset=True)
        self.model_ = fit(
            x,
            y,
            private,
            method=from_recipe(self.method, self.settings or {}),
            groups=groups,
            seed=self._seed(),
            steps=self.steps,
            batch_size=self.batch_size,
            audit=self.audit,
        )
        self._n_features_out = self.model_.transform(x[:0], allow_leak=True).shape[1]
        return self

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.model_.transform(self._checked(X, reset=False), allow_leak=self.allow_leak)

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _checked(self, x: Any, reset: bool) -> Any:
        """Tables, texts and images go to privjax as they are, and matrices by sklearn's rules."""
        if is_frame(x):
            return validate_data(self, x, reset=reset, skip_check_array=True)
        x = as_column(x)
        array = x if issparse(x) else np.asarray(x, dtype=None if hasattr(x, "dtype") else object)
        if array.ndim > 2 or (array.ndim == 1 and pd.api.types.infer_dtype(array) == "string"):
            return x
        options = {"accept_sparse": "csr", "ensure_all_finite": "allow-nan"}
        return validate_data(self, x, reset=reset, ensure_min_samples=2 if reset else 1, **options)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.non_deterministic = self.method == "dp_bert"
        return tags
