"""Files like those that jobs make: each function runs a small program twice, a little apart."""

from __future__ import annotations

import gzip
import io
import random

import numpy as np


def fields(seed: int, count: int = 2, n: int = 360) -> list[bytes]:
    """Frames of a reaction-diffusion simulation, as float32 .npy files."""
    rng = np.random.default_rng(seed)
    u, v = np.ones((n, n)), rng.random((n, n)) * 0.01
    for x, y in rng.integers(10, n - 10, (40 * n * n // 360**2, 2)):
        v[x - 5 : x + 5, y - 5 : y + 5] += 0.5

    def laplacian(a: np.ndarray) -> np.ndarray:
        return sum(np.roll(a, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * a

    frames = []
    for steps in (1500, *[20] * (count - 1)):
        for _ in range(steps):
            made = u * v * v
            u, v = (
                u + 0.16 * laplacian(u) - made + 0.035 * (1 - u),
                v + 0.08 * laplacian(v) + made - 0.095 * v,
            )
        np.save(file := io.BytesIO(), np.stack([u, v]).astype("f4"))
        frames.append(file.getvalue())
    return frames


def checkpoints(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The float32 weights of a small network, ten Adam steps apart."""
    rng = np.random.default_rng(seed)
    weights = [rng.normal(0, a**-0.5, (a, b)).astype("f4") for a, b in ((600, 600), (600, 64))]
    teacher = rng.normal(0, 0.04, (600, 64)).astype("f4")
    means, squares = ([np.zeros_like(w) for w in weights] for _ in range(2))
    saved = []
    for step in range(1, 111):
        x = rng.normal(size=(128, 600)).astype("f4")
        hidden = np.maximum(x @ weights[0], 0)
        error = hidden @ weights[1] - np.tanh(x @ teacher)
        gradients = (x.T @ (error @ weights[1].T * (hidden > 0)), hidden.T @ error)
        for w, g, m, s in zip(weights, gradients, means, squares, strict=True):
            m += 0.1 * (g - m)
            s += 0.001 * (g * g - s)
            w -= 1e-4 * m / (np.sqrt(s / (1 - 0.999**step)) + 1e-8)
        if step in (100, 110):
            saved.append(np.concatenate([w.ravel() for w in weights]))
    return saved[0], saved[1]


def as_bfloat16(weights: np.ndarray) -> bytes:
    return (weights.view("u4") >> 16).astype("u2").tobytes()


def tables(seed: int) -> tuple[bytes, bytes]:
    """A CSV of measurements, and the same with 1% of its rows changed."""
    rng = random.Random(seed)

    def row(number: int) -> str:
        return f"{number},{rng.gauss(0, 1):.6f},{rng.gauss(20, 5):.4f},{rng.randrange(1000)}\n"

    rows = [row(number) for number in range(100_000)]
    first = "".join(rows).encode()
    for number in rng.sample(range(len(rows)), len(rows) // 100):
        rows[number] = row(number)
    return first, "".join(rows).encode()


def gzipped(data: bytes) -> bytes:
    return gzip.compress(data, 6, mtime=0)
