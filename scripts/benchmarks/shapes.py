"""Thirty iterations on a dozen other shapes: 1 to 2,000 features, K from 2 to 10,000, other types, and noise."""

from functools import partial

import numpy as np

from benchmarks.harness.race import race
from benchmarks.harness.workloads import Workload, mixture


def typed_mixture(rows, features, k, dtype):
    values = mixture(rows, features, k, seed=7)
    return (np.clip(128 + 20 * values, 0, 255) if dtype == "uint8" else values).astype(dtype)


def mixed(name, rows, features, k, dtype="float32"):
    return Workload(name, k, partial(typed_mixture, rows, features, k, dtype))


def gaussian_noise():
    return np.random.default_rng(7).standard_normal((200_000, 32), dtype=np.float32)


def uniform_noise():
    return np.random.default_rng(7).random((1_000_000, 5))


def with_far_row():
    values = mixture(500_000, 20, 40, seed=7)
    values[-1] = 10_000
    return values


SHAPES = (
    mixed("one-feature", 2_000_000, 1, 5),
    mixed("two-clusters", 300_000, 200, 2),
    mixed("small", 20_000, 7, 12),
    mixed("wide", 20_000, 2000, 50),
    mixed("codebook", 60_000, 8, 2048),
    mixed("huge-k", 40_000, 4, 10_000),
    mixed("bytes", 300_000, 128, 64, "uint8"),
    mixed("halves", 50_000, 768, 128, "float16"),
    mixed("doubles", 500_000, 24, 50, "float64"),
    Workload("gaussian-noise", 200, gaussian_noise),
    Workload("uniform-noise", 30, uniform_noise),
    Workload("far-centre", 41, with_far_row, far_start=True),
)


def run(bench):
    race(bench, "shapes", "Thirty iterations on other shapes", SHAPES)
