"""The rows that the search for many centres works on: coded, in chunks, in memory or else in scratch space."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.block import Block
from dkmeans.engine.tasks import BlockHandle
from dkmeans.fit.labelling import Labeller
from dkmeans.fit.planning.sampling import MOST_LABELLED, SEARCHED_ROW_BYTES, chunk_rows, coded_rows
from dkmeans.fit.problem import Problem
from dkmeans.kernels.coded.codes import WEIGHT, Codes, empty_codes, encode_points, rounding_error, words_for
from dkmeans.kernels.draws import uniform_at
from dkmeans.kernels.jit import aligned, for_kernels
from dkmeans.kernels.space import pad_rows
from dkmeans.model import Floats, Labels

_SLAB_VALUES = 2**16
"""Points are converted so many values at a time, which stay in cache until they are coded."""


class Chunks:
    """A list of tuples of arrays. Those past the first `room` bytes are kept in a nameless temporary file."""

    def __init__(self, room: float, folder: str | None) -> None:
        self.room, self.size, self._folder = room, 0, folder
        self.held: list[Sequence[NDArray[Any]]] = []
        self._stored: list[tuple[int, list[tuple[tuple[int, ...], Any]]]] = []  # Offset, shapes and types.
        self._file: IO[bytes] | None = None

    @property
    def is_in_memory(self) -> bool:
        return not self._stored

    def append(self, *arrays: NDArray[Any]) -> None:
        size = sum(array.nbytes for array in arrays)
        self.size += size
        if self.size <= self.room:
            self.held.append(arrays)
            return
        self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115 (it goes with this object)
        self._stored.append((self._file.seek(0, 2), [(array.shape, array.dtype) for array in arrays]))
        self._file.writelines(array.data for array in arrays)

    def each(self, is_changed: bool = False) -> Iterator[Sequence[NDArray[Any]]]:
        """With `is_changed`, what the caller writes into a tuple is kept."""
        yield from self.held
        for offset, kinds in self._stored:
            file: Any = self._file
            file.seek(offset)
            arrays = [np.fromfile(file, dtype, int(np.prod(shape))).reshape(shape) for shape, dtype in kinds]
            yield arrays
            if is_changed:
                file.seek(offset)
                file.writelines(array.data for array in arrays)


class CodedSample(NamedTuple):
    chunks: Chunks
    """Of the codes' words, their scalars, and each row's nearest among the first centres."""
    rescaling: Floats
    """The padded origin and stretch: a code is of `(point - origin) * stretch`."""
    width: int
    in_bytes: bool
    cosine: bool
    scale: float
    """What the stretch is of the space's factors."""
    sizes: list[int]
    """Of the chunks."""
    spare: float
    """Bytes that are left for a search's labels and shortlists."""
    noise: float
    """About the weighted sum of squares that coding has lost."""
    is_coded: NDArray[np.bool_] | None
    """For each row of the input, if all that count are in the sample."""

    def codes(self) -> Iterator[tuple[Codes, Labels]]:
        for words, scalars, first_labels in self.chunks.each():
            # What arrives over a network is read-only, for which kernels would compile again.
            yield Codes(for_kernels(words), for_kernels(scalars), self.width, self.in_bytes), first_labels


def shuffled(size: int) -> NDArray[np.intp]:
    """Where each of a chunk's rows is stored. Any number of the first are then a fair part of it."""
    return np.random.default_rng(size).permutation(size)


class _CodingPass(NamedTuple):
    """Draws one row in `period`, and more often a row whose error is above `far`. Each stands for those not drawn."""

    labeller: Labeller
    rescaling: Floats
    in_bytes: bool
    period: float
    far: float
    seed: int
    heaviest: float

    def visit(self, block: Block, _: BlockHandle) -> list[tuple[NDArray[Any], ...]]:
        space, labels, weights = self.labeller.space, self.labeller.assign(block), block.weights_or_ones
        is_drawn = (labels >= 0) & (weights > 0)
        if self.period > 1:
            errors = block.distances(space, self.labeller.centres.values, labels).squared * weights
            chances = np.fmin(1, np.clip(errors, self.far, self.far * self.period) / self.far / self.period)
            is_drawn, weights = is_drawn & (uniform_at(self.seed, block.index) < chances), weights / chances
        drawn = np.flatnonzero(is_drawn)
        codes = empty_codes(len(drawn), block.features, self.in_bytes)
        codes.scalars[:, WEIGHT] = np.maximum(weights[drawn] / self.heaviest, 1e-30)
        values, length = aligned(self.rescaling.shape[1], np.float32), max(1, _SLAB_VALUES // block.features)
        for first in range(0, len(drawn), length):
            encode_points(block.held_points(space, drawn[first : first + length]), self.rescaling, codes, first, values)
        return [(codes.words, codes.scalars, labels[drawn], block.index[drawn])]

    def merge(self, parts: Sequence[list[Any]]) -> list[Any]:
        return [piece for part in parts for piece in part]


def draw_coded(problem: Problem, k: int, centres: Floats, spread: float, far: float, in_bytes: bool) -> CodedSample:
    """Read all rows for a sample that suits `k`. `spread` is the mean squared distance to the first `centres`."""
    survey, width, space = problem.survey, problem.source.features, problem.space
    period = survey.weighted_rows / coded_rows(survey.weighted_rows, k, problem.settings.effort)
    heaviest = survey.weights_extent.largest if survey.weights_extent else 1.0
    # The origin goes amid the centres, and distances within a cluster become about 1. Unit vectors need no stretch.
    origin = np.median(centres, axis=0)
    typical = spread or float((((centres - origin) * space.factors) ** 2).sum(axis=1).max()) or 1.0
    scale = 1.0 if space.cosine else math.ldexp(1.0, -math.frexp(typical)[1] // 2)
    rescaling, seed = pad_rows(np.array([origin, space.factors * scale])), problem.settings.seed + 2**32
    step = _CodingPass(Labeller.of(centres, space), rescaling, in_bytes, period, far or 1e-300, seed, heaviest)
    # A search writes to its labels and shortlists in every sweep, so they have the first claim on memory.
    reserved = min(problem.plan.coded_bytes, 1.2 * SEARCHED_ROW_BYTES * survey.weighted_rows / period)
    chunks, sizes, noise = Chunks(problem.plan.coded_bytes - reserved, problem.context.scratch), [], 0.0
    batches = problem.stream("survey", step.visit, step.merge)
    rows = problem.source.rows
    is_coded = np.zeros(rows, bool) if period == 1 and rows <= MOST_LABELLED else None
    for words, scalars, labels, index in _in_chunks(batches, chunk_rows(words_for(width, in_bytes))):
        chunks.append(words, scalars, labels)
        sizes.append(len(labels))
        noise += rounding_error(Codes(words, scalars, width, in_bytes))
        if is_coded is not None:
            is_coded[index] = True
    spare = reserved + max(0, chunks.room - chunks.size)
    return CodedSample(chunks, rescaling, width, in_bytes, space.cosine, scale, sizes, spare, noise, is_coded)


def _in_chunks(batches: Iterator[list[Any]], length: int) -> Iterator[list[NDArray[Any]]]:
    """The blocks' rows in chunks of one length, so that the search does not depend on the blocks."""
    pieces: list[list[NDArray[Any]]] = []
    filled = 0
    for batch in batches:
        while batch:
            piece = batch.pop(0)
            while count := min(len(piece[0]), length - filled):
                pieces.append([array[:count] for array in piece])
                piece, filled = [array[count:] for array in piece], filled + count
                if filled == length:
                    yield _chunk_of(pieces, filled)
                    pieces, filled = [], 0
    if filled:
        yield _chunk_of(pieces, filled)


def _chunk_of(pieces: list[list[NDArray[Any]]], size: int) -> list[NDArray[Any]]:
    chunk, places = [aligned((size, *array.shape[1:]), array.dtype) for array in pieces[0]], shuffled(size)
    for piece in pieces:
        here, places = np.split(places, [len(piece[0])])
        for whole, array in zip(chunk, piece, strict=True):
            whole[here] = array
    return chunk
