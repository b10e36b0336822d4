"""HOG of a planar image, streamed a row of cells at a time so that all sums stay in the first-level cache."""

import numpy as np

from dpm_kernels.cpu.simd import LANES, Memory, Value, kernel, total, traced, transpose
from dpm_kernels.cpu.workers import Array, scratch
from dpm_kernels.definitions.hog import CLIP, COSINES, ENERGY_FLOOR, ENERGY_GAIN, GRADIENT_FLOOR, SINES
from dpm_kernels.pyramid import CHANNELS


def hog(image: Array, size: Array, cell_size: int, cells: Array) -> None:
    """Fill (rows, columns, 32) `cells` from the top-left `size` pixels of `image`."""
    pitch = (cells.shape[1] // LANES + 3 | 1) * LANES
    gradients = scratch("gradients", 2, image.shape[2] + cell_size)
    votes, sums = scratch("votes", 18, pitch, 4), scratch("sums", 4, 19, pitch)
    _hog(image, size[0], size[1], cell_size, cells, gradients[0], gradients[1].view(np.int32), votes, sums)


@kernel
def _hog(
    image: Array, height: int, width: int, cell_size: int, cells: Array,
    magnitude: Array, slot: Array, votes: Array, sums: Array,
) -> None:  # fmt: skip
    """The pixels between four cell centres vote into one group of four shares, with a single vector addition.

    `sums` is a ring of histogram rows: 18 bins, then the energy.
    """
    rows, columns, pitch = cells.shape[0] + 2, cells.shape[1] + 2, votes.shape[1]
    votes[:] = 0
    sums[:] = 0
    half, last_x = cell_size // 2, columns * cell_size - 2
    for strip in range(rows + 1):
        top = strip * cell_size - cell_size + half
        for y in range(max(top, 1), min(top + cell_size, rows * cell_size - 1)):
            row = image[0, min(y, height - 2)]
            for x in range(1, width - 1, LANES):
                _gradients(row[x:], image.shape[2], image[0].size, magnitude[x:], slot[x:], np.float32(4 * pitch))
            for x in range(width - 1, last_x + 1):
                magnitude[x], slot[x] = magnitude[width - 2], slot[width - 2]
            down = (y + 0.5) / cell_size + 0.5 - strip
            # Taking one pixel of each group in turn keeps consecutive additions independent.
            for left in range(half - cell_size, half):
                right = (left + 0.5) / cell_size + 0.5
                shares = (1 - down) * (1 - right), (1 - down) * right, down * (1 - right), down * right
                for group in range(left < 1, (last_x - left) // cell_size + 1):
                    _vote(votes, magnitude, slot, left + group * cell_size, group, *shares)
        for x in range(0, columns, LANES):
            _fold(votes[0, x:], pitch, sums[(strip - 1) % 4, 0, x:], sums[strip % 4, 0, x:])
        votes[:] = 0
        if strip >= 3:
            above, middle, below = sums[(strip - 3) % 4, 0], sums[(strip - 2) % 4, 0], sums[(strip - 1) % 4, 0]
            for x in range(0, columns - 2, LANES):
                _normalise(above[x:], middle[x:], below[x:], pitch, cells[strip - 3, x], columns - 2 - x)


@traced
def _gradients(pixel: Memory, pitch: Value, plane: Value, magnitude: Memory, slot: Memory, bin_pitch: Value) -> None:
    def difference(centre: Value, step: Value | int) -> Value:
        value = pixel.load(centre + step) - pixel.load(centre - step)
        return value.full(0).replace(abs(value) > GRADIENT_FLOOR, value)

    channels = [(difference(plane * channel, 1), difference(plane * channel, pitch)) for channel in range(3)]
    (dx, dy), *others = channels
    energy = dx * dx + dy * dy
    for other_dx, other_dy in others:
        other = other_dx * other_dx + other_dy * other_dy
        stronger = other > energy
        dx, dy, energy = dx.replace(stronger, other_dx), dy.replace(stronger, other_dy), energy.maximum(other)
    # Count the borders between bins that lie below the gradient in the first quadrant, then reflect.
    zero = direction = dx.full(0)
    for k in range(4):
        past = abs(dy) * (SINES[k + 1] - SINES[k]) > abs(dx) * (COSINES[k] - COSINES[k + 1])
        direction = direction.replace(past, k + 1)
    upward = zero > dy
    reflected = dx.replace(upward, zero - dx)
    direction = direction.replace(zero > reflected, dx.full(9) - direction)
    direction = direction.replace(upward, direction + 9)
    magnitude.store(0, energy.sqrt())
    slot.store(0, direction.replace(direction > 17, 0) * bin_pitch)


@traced
def _vote(votes: Memory, magnitude: Memory, slot: Memory, x: Value, group: Value, *shares: Value) -> None:
    upper, lower = (left.splat(2).shuffle([0, 2], right.splat(2)) for left, right in (shares[:2], shares[2:]))
    at = group * 4 + slot[x]
    votes.store(at, votes.load(at, 4) + upper.shuffle(range(4), lower) * magnitude[x])


@traced
def _fold(votes: Memory, pitch: Value, upper: Memory, lower: Memory) -> None:
    """Finish the row of cells above a strip of votes, and start the row below it."""
    finished = []
    for direction in range(18):
        row = pitch * direction
        before, after = votes.load(row * 4, 4 * LANES), votes.load(row * 4 + 4, 4 * LANES)
        up, down = (
            before.shuffle(range(share + 1, 4 * LANES, 4)) + after.shuffle(range(share, 4 * LANES, 4))
            for share in (0, 2)
        )
        finished.append(upper.load(row) + up)
        upper.store(row, finished[-1])
        lower.store(row, down)
    unsigned = [first + second for first, second in zip(finished[:9], finished[9:])]
    upper.store(pitch * 18, total([value * value for value in unsigned]))


@traced
def _normalise(above: Memory, middle: Memory, below: Memory, pitch: Value, cells: Memory, count: Value) -> None:
    factors = [
        (total([row.load(pitch * 18 + x + step) for row in rows for step in (0, 1)]) + ENERGY_FLOOR).rsqrt()
        for x in (1, 0)
        for rows in ((middle, below), (above, middle))
    ]
    bins = [middle.load(pitch * direction + 1) for direction in range(18)]
    bins += [first + second for first, second in zip(bins[:9], bins[9:])]
    clipped = [[(value * factor).minimum(CLIP) for factor in factors] for value in bins]
    channels = [total(by_factor) * 0.5 for by_factor in clipped]
    channels += [total(by_bin) * ENERGY_GAIN for by_bin in zip(*clipped[:18])]
    channels.append(bins[0].full(0))
    blocks = {first: transpose(channels[first : first + LANES]) for first in range(0, CHANNELS, LANES)}
    for cell in range(LANES):
        with (count > cell).then():
            for first, block in blocks.items():
                cells.store(cell * CHANNELS + first, block[cell])
