"""Whole fits have the same bits on another architecture. `scripts/test-arm` brings this machine's to the emulator."""

import hashlib
import json
import os

import numpy as np
import pytest
from scipy import sparse

from dkmeans import KMeans

# Whole numbers are drawn, since NumPy's other distributions call the system's mathematical library.
ROWS = np.random.default_rng(0).integers(1000, size=(40_000, 70)).astype("f4") / 7
FEW, WEIGHTS = ROWS[:1500], 1 + ROWS[:1500, 0]
FITS = {
    "sampled": lambda: KMeans(6, random_state=0).fit(ROWS[:, :3]),
    "byte screen": lambda: KMeans(200, init=FEW[:200], max_iter=5).fit(FEW),
    "many": lambda: KMeans(180, random_state=0).fit(FEW),
    "weighted and scaled": lambda: KMeans(5, random_state=0, scale="standard").fit(FEW, sample_weight=WEIGHTS),
    "cosine in float16": lambda: KMeans(5, random_state=0, metric="cosine").fit(FEW.astype("f2")),
    "sparse": lambda: KMeans(5, random_state=0).fit(sparse.csr_array(FEW * (FEW > 120))),
    "sizes": lambda: KMeans(5, random_state=0, equal_sizes=True).fit(FEW[:, :4]),
    "batches": lambda: KMeans(5, random_state=0).partial_fit(FEW[:700]).partial_fit(FEW[700:]),
}


def digest(name):
    model = FITS[name]()
    return hashlib.sha256(model.cluster_centers_.tobytes() + model.labels_.tobytes()).hexdigest()


@pytest.mark.skipif("NATIVE_DIGESTS" not in os.environ, reason="it runs under scripts/test-arm")
@pytest.mark.parametrize("name", FITS)
def test_a_fit_has_the_native_bits(name):
    assert digest(name) == json.loads(os.environ["NATIVE_DIGESTS"])[name]


if __name__ == "__main__":
    print(json.dumps({name: digest(name) for name in FITS}))
