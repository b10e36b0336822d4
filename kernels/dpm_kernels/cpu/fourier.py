"""Correlation by overlap-save with 16x16 Fourier tiles: 3.2 multiplications a response and channel, not 36.

Filters are real, so two tiles travel as the real and imaginary part of one complex tile. At each frequency the
sum over channels is a complex matrix product, done as three real ones: for a tile a + ib and a filter c + id,

    k = (a + b) c,    real = k - b (c + d),    imaginary = k + a (d - c).

At the opposite frequency d changes sign, which only swaps the last two factors, so half the filters' spectrum
is stored. Vectors run along the channels on the way in, and along the filters on the way out.
"""

import cmath
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from dpm_kernels.bank import BLOCK
from dpm_kernels.cpu.patches import load_relative
from dpm_kernels.cpu.simd import LANES, Memory, Value, kernel, traced
from dpm_kernels.cpu.workers import Array, scratch
from dpm_kernels.memory import allocate
from dpm_kernels.pyramid import CHANNELS

TILE = 16
STEP = TILE - BLOCK + 1
"""Responses along the side of a tile."""
VECTORS = 3
GROUP = VECTORS * LANES
"""Filters that are multiplied at once."""
PAIRS = LANES // 2
"""Pairs of tiles that are multiplied at once. PAIRS x VECTORS sums fill three quarters of the registers."""
CHUNK = 2 * PAIRS

_PRODUCT = 2 * PAIRS * GROUP  # floats in the products of one frequency
_SPECTRUM = 2 * PAIRS * CHANNELS  # floats in the tiles' spectra at one frequency
_PAD = 16  # one cache line, so that the points of a transform do not share a cache set

Complex = tuple[Value, Value]


def filter_spectra(filters: Tensor) -> Array:
    """(groups, 9, 16, 3, 32, GROUP) factors c, -(c + d) and d - c of (F, 6, 6, 32) filters."""
    groups = F.pad(filters, (0, 0) * 3 + (0, -len(filters) % GROUP)).view(-1, GROUP, BLOCK**2 * CHANNELS)
    frequency, position = torch.arange(TILE, dtype=torch.float64), torch.arange(BLOCK)
    phase = frequency[:, None] * position * (2 * torch.pi / TILE)
    angle = phase[: TILE // 2 + 1, None, :, None] + phase[None, :, None, :]
    c, d = angle.cos(), angle.sin()
    basis = (torch.stack([c, -(c + d), d - c], 2) / TILE**2).float().view(-1, BLOCK**2)
    spectra = allocate((len(groups), len(basis), CHANNELS * GROUP), torch.float32, filters.device)
    torch.matmul(basis, groups.transpose(1, 2).reshape(len(groups), BLOCK**2, -1), out=spectra)
    return spectra.view(len(groups), -1, TILE, 3, CHANNELS, GROUP).numpy()


def tile_spectra(cells: Array, tiles: Array) -> Array:
    """Transform tiles, given as rows of (level's start, rows, columns, top, left), in whole chunks."""
    spectra = scratch("spectra", len(tiles) // CHUNK, TILE, TILE * _SPECTRUM + _PAD)
    _forward(cells, tiles, spectra, scratch("pair", TILE, TILE + 1, 2, CHANNELS))
    return spectra


def correlate(spectra: Array, filters: Array, targets: Array, responses: Array) -> None:
    """Write the responses of one group of filters into `responses`, (VECTORS, positions, LANES).

    `targets` gives each tile's first position there, and the distance between its rows.
    """
    products = scratch("products", 2, TILE, _PRODUCT + _PAD)
    rows = scratch("rows", VECTORS, PAIRS, STEP, TILE * 2 * LANES + _PAD)
    _correlate(spectra, filters, targets, responses, products, rows, scratch("both", PAIRS, CHANNELS))


@kernel
def _forward(cells: Array, tiles: Array, spectra: Array, pair: Array) -> None:
    for index in range(len(tiles) // 2):
        for part in range(2):
            start, rows, columns, top, left = tiles[2 * index + part]
            load_relative(cells, start, rows, columns, top, left, pair[:, :TILE, part])
        chunk, slot = spectra[index // PAIRS], index % PAIRS * CHANNELS
        for channel in range(0, CHANNELS, LANES):
            for y in range(TILE):
                _forward_along_row(pair[y, 0, 0, channel:])
            for x in range(TILE):
                _forward_along_column(pair[0, x, 0, channel:], chunk[0, x * _SPECTRUM + slot + channel :])


@kernel
def _correlate(
    spectra: Array, filters: Array, targets: Array, responses: Array, products: Array, rows: Array, both: Array
) -> None:
    for chunk in range(len(spectra)):
        for ky in range(TILE // 2 + 1):
            sides = 2 if ky % (TILE // 2) else 1
            for kx in range(TILE):
                factors = filters[ky, kx]
                for side in range(sides):
                    y, x = (-ky % TILE, -kx % TILE) if side else (ky, kx)
                    a, real = spectra[chunk, y, x * _SPECTRUM :], products[side, x]
                    b, imaginary = a[PAIRS * CHANNELS :], real[PAIRS * GROUP :]
                    _add(a, b, both)
                    upcoming = spectra[chunk, y, (x - 1 if side else x + 1) % TILE * _SPECTRUM :]
                    _multiply(both, factors[0], upcoming, real)
                    _multiply(a, factors[2 - side], upcoming, imaginary, real)
                    _multiply(b, factors[1 + side], upcoming, real, real)
            for side in range(sides):
                y = -ky % TILE if side else ky
                for pair in range(PAIRS):
                    for vector in range(VECTORS):
                        source = products[side, 0, pair * GROUP + vector * LANES :]
                        _inverse_along_row(source, rows[vector, pair, 0, y * 2 * LANES :])
        for vector in range(VECTORS):
            for pair in range(PAIRS):
                first, first_pitch = targets[chunk * CHUNK + 2 * pair]
                second, second_pitch = targets[chunk * CHUNK + 2 * pair + 1]
                plane = responses[vector]
                for x in range(STEP):
                    _inverse_along_column(
                        rows[vector, pair, x], plane[first + x], first_pitch, plane[second + x], second_pitch
                    )


def _fft(points: Sequence[Complex], sign: int) -> list[Complex]:
    """Radix-2 decimation in time. The compiler drops whatever feeds only unused outputs."""
    if len(points) == 1:
        return list(points)
    low, high = [], []
    for k, ((real, imaginary), (a, b)) in enumerate(zip(_fft(points[::2], sign), _fft(points[1::2], sign))):
        twiddle = cmath.exp(sign * 2j * cmath.pi * k / len(points))
        if 4 * k == len(points):
            a, b = b * -sign, a * sign
        elif k:
            a, b = a * twiddle.real - b * twiddle.imag, a * twiddle.imag + b * twiddle.real
        low.append((real + a, imaginary + b))
        high.append((real - a, imaginary - b))
    return low + high


def _read(memory: Memory, step: int, imaginary: int) -> list[Complex]:
    return [(memory.load(point * step), memory.load(point * step + imaginary)) for point in range(TILE)]


def _write(memory: Memory, step: int, imaginary: int, points: Sequence[Complex]) -> None:
    for index, point in enumerate(points):
        memory.store(index * step, point[0])
        memory.store(index * step + imaginary, point[1])


@traced
def _forward_along_row(row: Memory) -> None:
    _write(row, 2 * CHANNELS, CHANNELS, _fft(_read(row, 2 * CHANNELS, CHANNELS), -1))


@traced
def _forward_along_column(column: Memory, spectrum: Memory) -> None:
    points = _fft(_read(column, (TILE + 1) * 2 * CHANNELS, CHANNELS), -1)
    _write(spectrum, TILE * _SPECTRUM + _PAD, PAIRS * CHANNELS, points)


@traced
def _inverse_along_row(products: Memory, rows: Memory) -> None:
    points = _fft(_read(products, _PRODUCT + _PAD, PAIRS * GROUP), 1)
    _write(rows, TILE * 2 * LANES + _PAD, LANES, points[:STEP])


@traced
def _inverse_along_column(rows: Memory, first: Memory, first_pitch: Value, second: Memory, pitch: Value) -> None:
    for y, (real, imaginary) in enumerate(_fft(_read(rows, 2 * LANES, LANES), 1)[:STEP]):
        first.store(first_pitch * (y * LANES), real)
        second.store(pitch * (y * LANES), imaginary)


@traced
def _add(first: Memory, second: Memory, result: Memory) -> None:
    for index in range(0, PAIRS * CHANNELS, LANES):
        result.store(index, first.load(index) + second.load(index))


@traced
def _multiply(tiles: Memory, filters: Memory, upcoming: Memory, result: Memory, start: Memory | None = None) -> None:
    """(PAIRS, GROUP) result = start + tiles @ filters, with every sum in a register."""
    slots = [(pair, vector * LANES) for pair in range(PAIRS) for vector in range(VECTORS)]
    sums = {(pair, lane): start.load(pair * GROUP + lane) for pair, lane in slots} if start else {}
    for channel in range(CHANNELS):
        # The next frequency's operands come from the last-level cache, and take as long to arrive as to use.
        for line in range(0, GROUP, _PAD):
            filters.prefetch((3 * CHANNELS + channel) * GROUP + line)
        if not start:
            upcoming.prefetch(channel * 2 * PAIRS)
        for pair, lane in slots:
            term = filters.load(channel * GROUP + lane) * tiles[pair * CHANNELS + channel]
            sums[pair, lane] = sums[pair, lane] + term if (pair, lane) in sums else term
    for (pair, lane), value in sums.items():
        result.store(pair * GROUP + lane, value)
