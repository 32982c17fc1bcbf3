"""In scikit-learn's pipelines and searches, on the sparse rows that its transformers give."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import dkmeans

RANDOM = np.random.default_rng(0)
GROUPS = RANDOM.integers(3, size=150)
TEXTS = [f"own{group} also{group} any{RANDOM.integers(30)}" for group in GROUPS]
FRAME = pd.DataFrame({"kind": GROUPS.astype(str), "town": RANDOM.integers(40, size=150), "size": GROUPS * 3.0})
ENCODER = make_column_transformer(
    (OneHotEncoder(handle_unknown="ignore"), ["kind", "town"]), (StandardScaler(), ["size"])
)


@pytest.mark.parametrize("transformer, X", [(TfidfVectorizer(), TEXTS), (ENCODER, FRAME)])
def test_a_grid_search_finds_the_groups_and_its_pipeline_survives_a_pickle(transformer, X):
    pipeline = make_pipeline(clone(transformer), dkmeans.KMeans(random_state=0))
    grid = {"kmeans__n_clusters": np.arange(2, 5)}
    best = GridSearchCV(pipeline, grid, scoring="adjusted_rand_score", cv=2, error_score="raise").fit(X, GROUPS)
    restored = pickle.loads(pickle.dumps(best.best_estimator_))
    assert adjusted_rand_score(GROUPS, restored.predict(X)) == 1

    restored[-1].set_output(transform="pandas")
    distances = restored.transform(X)
    assert list(distances.columns) == ["kmeans0", "kmeans1", "kmeans2"]
    assert restored.score(X) == pytest.approx(-(distances.min(axis=1) ** 2).sum())


def test_a_text_with_no_known_word_goes_to_the_shortest_centre():
    pipeline = make_pipeline(TfidfVectorizer(), dkmeans.KMeans(3, random_state=0)).fit(TEXTS)
    assert pipeline.predict(["unheard"]) == np.linalg.norm(pipeline[-1].cluster_centers_, axis=1).argmin()
