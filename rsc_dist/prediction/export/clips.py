"""From audio at any rate to a model's clips, in ONNX Script.

This repeats stream/windows.py, stream/clips.py and the audio rules of shards/audio.py, whose shapes depend on the
samples and so cannot be traced. Every export is checked against them.
"""

# mypy: ignore-errors
# ruff: noqa: F821

import numpy as np
from onnxscript import BOOL, DOUBLE, FLOAT, INT64, script
from onnxscript import opset20 as op

from shards.audio import LARGEST_OFFSET, SILENCE

OPSET = op.version
# A literal would be rounded to float32.
PI, ROLLOFF, LEAST_STEP = np.array(np.pi), np.array(0.99), np.array(0.01)
ZERO_CROSSINGS = 6.0
CANDIDATE_STRIDES = np.arange(1.0, 1001.0)
AS_FLOAT, AS_DOUBLE, AS_INT = FLOAT.dtype, DOUBLE.dtype, INT64.dtype


@script()
def windows(
    audio: FLOAT["samples"], rate: INT64, one_clip: BOOL, clip_seconds: DOUBLE, hop: DOUBLE
) -> (DOUBLE, DOUBLE["windows"], INT64["windows", 1], INT64["windows", 1]):
    """The audio's seconds, and each window's start in seconds, its first sample and the one after its last."""
    hertz = op.Cast(rate, to=AS_DOUBLE)
    duration = op.Cast(op.Size(audio), to=AS_DOUBLE) / hertz
    length = op.Where(one_clip, duration, clip_seconds)
    last = op.Max(duration - length, 0.0)
    count = op.Max(op.Ceil((last - LEAST_STEP) / hop), 0.0)
    start = op.Concat(op.Range(0.0, count, 1.0) * hop, op.Unsqueeze(last, [0]), axis=0)
    column = op.Unsqueeze(start, [1])
    first = op.Cast(op.Round(column * hertz), to=AS_INT)
    stop = op.Cast(op.Round(op.Min(column + length, duration) * hertz), to=AS_INT)
    return duration, start, first, stop


@script()
def sinc_filter(rate: INT64, target: DOUBLE) -> (FLOAT["taps", "phases"], INT64):
    """torchaudio's resampling filter, and how many samples it advances by. Between equal rates it is one tap of 1."""
    ratio = target / op.Cast(rate, to=AS_DOUBLE)
    candidates = op.Identity(CANDIDATE_STRIDES)
    stride = op.ArgMin(op.Abs(op.Round(candidates * ratio) / candidates - ratio), keepdims=0) + 1
    before = op.Cast(stride, to=AS_DOUBLE)
    after = op.Round(before * ratio)
    differs = op.Cast(op.Not(before == after), to=AS_DOUBLE)
    cutoff = op.Min(before, after) * op.Pow(ROLLOFF, differs)
    width = op.Ceil(ZERO_CROSSINGS * before / cutoff) * differs

    phases = op.Cast(op.Range(0.0, after, 1.0), to=AS_FLOAT) / op.Cast(after, to=AS_FLOAT)  # as torchaudio rounds
    taps = op.Unsqueeze(op.Range(-width, width + before, 1.0) / before, [1])
    angle = op.Min(op.Abs((taps - op.Cast(phases, to=AS_DOUBLE)) * cutoff), ZERO_CROSSINGS) * PI + 1e-30
    root_of_hann = op.Sin((PI - angle / ZERO_CROSSINGS) / 2.0)
    kernel = op.Sin(angle) / angle * root_of_hann * root_of_hann * cutoff / before
    return op.Cast(kernel, to=AS_FLOAT), stride


@script()
def stretch(audio: FLOAT["samples"], first: INT64[1], stop: INT64[1]) -> (FLOAT["length"], BOOL):
    """A window's samples without a DC offset, and whether they are silent. No samples become one 0."""
    samples = op.Slice(audio, first, stop)
    filled = op.Pad(samples, op.Concat([0], op.Max(1 - op.Shape(samples), 0), axis=0))
    mean = op.ReduceMean(filled, keepdims=0)
    centred = filled - mean
    rest = centred - op.ReduceMean(centred, keepdims=0)  # what float32 missed of a large mean
    deviation = op.Sqrt(op.ReduceMean(rest * rest, keepdims=0))
    has_offset = op.Cast(op.Abs(mean) > LARGEST_OFFSET * deviation, to=AS_FLOAT)
    return filled - mean * has_offset, deviation < SILENCE


@script()
def resample(samples: FLOAT["length"], kernel: FLOAT["taps", "phases"], stride: INT64) -> FLOAT["resampled"]:
    """A convolution's stride must be a constant, so this is a sum of products on rows of `stride` samples."""
    taps, phases, step = op.Shape(kernel, end=1), op.Shape(kernel, start=1), op.Unsqueeze(stride, [0])
    width, blocks = (taps - step) / 2, (taps + step - 1) / step
    rows = op.Shape(samples) / step + blocks
    padded = op.Pad(samples, op.Concat(width, rows * step - op.Shape(samples) - width, axis=0))
    image = op.Transpose(op.Reshape(padded, op.Concat([1], rows, step, axis=0)), perm=[0, 2, 1])
    whole_blocks = op.Pad(kernel, op.Concat([0, 0], blocks * step - taps, [0], axis=0))
    weights = op.Transpose(op.Reshape(whole_blocks, op.Concat(blocks, step, phases, axis=0)), perm=[2, 1, 0])
    resampled = op.Reshape(op.Transpose(op.Conv(image, weights), perm=[0, 2, 1]), [-1])
    exact = op.Cast(op.Shape(samples) * phases, to=AS_DOUBLE) / op.Cast(step, to=AS_DOUBLE)
    return op.Slice(resampled, [0], op.Cast(op.Ceil(op.Cast(exact, to=AS_FLOAT)), to=AS_INT))


@script()
def fill(samples: FLOAT["length"], size: INT64[1], crops_centre: INT64, fade: FLOAT["size"]) -> FLOAT[1, "size"]:
    """Cropped to `size`, or tiled to it and multiplied by `fade`."""
    length = op.Shape(samples)
    start = op.Max(length - size, 0) / 2 * crops_centre
    tiled = op.Slice(op.Tile(samples, (size + length - 1) / length), start, start + size)
    is_tiled = op.Cast(length < size, to=AS_FLOAT)
    return op.Unsqueeze(tiled * (fade * is_tiled + (1.0 - is_tiled)), [0])
