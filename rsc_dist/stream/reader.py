"""The audio of a catalog's rows."""

import io
from itertools import groupby

import soundfile
from torch.utils.data import get_worker_info

from rsc_dist.settings.stream import StreamConfig
from rsc_dist.stream.catalog import Catalog
from rsc_dist.stream.clips import resample
from rsc_dist.stream.machine import open_cache
from rsc_dist.stream.windows import Windows
from shards.audio import Sound, decode, read_span, to_mono

KEPT_BYTES = 800_000_000
"""Divided among the workers of a rank. ICBHI's training set takes 0.7 GB at 16 kHz."""
FEW_WORKERS = 2
"""More of them keep up without it, and each would hold too few of the cycles that it is asked for."""


class Reader:
    def __init__(self, catalog: Catalog, stream: StreamConfig, rate: int) -> None:
        self.catalog, self.rate, self.cache = catalog, rate, open_cache(stream)
        is_small = catalog.size[~catalog.is_recording].sum() <= stream.window_gb * 1e9
        self.room = KEPT_BYTES if is_small else 0
        self.kept: dict[int, Sound] = {}

    def decode(self, row: int) -> Sound:
        """At its own rate."""
        return decode(self._stored(row))

    def read(self, row: int) -> Sound:
        """Return a cycle at the model's sample rate. A small corpus is cached in memory, up to KEPT_BYTES."""
        if row in self.kept:
            return self.kept[row]
        sound, worker = resample(self.decode(row), self.rate), get_worker_info()
        workers = worker.num_workers if worker else 1
        cost = sound.samples.nbytes * workers
        if workers <= FEW_WORKERS and cost <= self.room:
            self.kept[row] = sound
            self.room -= cost
        return sound

    def windows(self, windows: Windows) -> list[Sound]:
        """At their own rates. The rest of each recording is not decoded."""
        sounds = []
        for row, spans in groupby(zip(*windows, strict=True), key=lambda window: window[0]):
            with soundfile.SoundFile(io.BytesIO(self._stored(row))) as file:
                sounds += [Sound(to_mono(read_span(file, start, end)), file.samplerate) for _, start, end in spans]
        return sounds

    def _stored(self, row: int) -> bytes:
        catalog = self.catalog
        place = int(catalog.offset[row]), int(catalog.size[row]), int(catalog.crc32[row])
        return self.cache.read(catalog.shards[catalog.shard[row]], *place)
