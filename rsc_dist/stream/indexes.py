"""Turning the Parquet indexes of data sets into a Catalog's arrays, a column at a time to need little memory."""

from collections.abc import Sequence
from typing import NamedTuple, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rsc_dist.settings.stream import Attribute
from rsc_dist.stream.identity import PatientRecord, link_patients
from rsc_dist.stream.metadata import ADULT_AGE, age_group
from shards.dataset import INDEX, RECORDING_INDEX, Dataset, StoredFile
from shards.mapped import Arrays

UNKNOWN = -1
_TEXT_COLUMNS = ("label", "split", "patient", "recording", "sex", "location", "device")


class Part(NamedTuple):
    """The cycles, or the whole recordings, of one data set."""

    source: int
    dataset: Dataset
    of_recordings: bool

    @property
    def index_name(self) -> str:
        return RECORDING_INDEX if self.of_recordings else INDEX

    @property
    def files(self) -> dict[str, StoredFile]:
        return self.dataset.recording_files if self.of_recordings else self.dataset.files

    @property
    def shards(self) -> dict[str, StoredFile]:
        return {name: file for name, file in self.files.items() if name.endswith(".tar")}

    @staticmethod
    def all_of(datasets: Sequence[Dataset]) -> list["Part"]:
        """In the order of a catalog's rows."""
        cycles = [Part(source, dataset, False) for source, dataset in enumerate(datasets)]
        return cycles + [part._replace(of_recordings=True) for part in cycles if part.dataset.has_recordings]


class Indexes:
    def __init__(self, parts: list[Part]) -> None:
        self.parts = parts
        self.stored = [part.dataset.read_index(part.index_name) for part in parts]

    @property
    def files(self) -> list[pq.ParquetFile]:
        return [pq.ParquetFile(pa.BufferReader(stored)) for stored in self.stored]

    def arrays(self) -> Arrays:
        """All that every run reads. Catalog describes them."""
        lengths = [file.metadata.num_rows for file in self.files]
        source = np.repeat(narrowed(np.array([part.source for part in self.parts])), lengths)
        is_recording = np.repeat([part.of_recordings for part in self.parts], lengths)
        texts = self.coded(["label", "split", "patient", "site", *get_args(Attribute)])
        return {
            "source": source,
            "is_recording": is_recording,
            "shard": self._shard_numbers(),
            **{name: narrowed(self._column(name).to_numpy()) for name in ("offset", "size")},
            **{name: self._column(name).to_numpy() for name in ("crc32", "start", "end")},
            "seconds": self._column("frames").to_numpy() / self._column("rate").to_numpy(),
            **texts,
            **self._links(source, np.flatnonzero(is_recording)),
            **self._patients(source, texts),
        }

    def keys(self) -> Arrays:
        return {"key": self._column("key").cast(pa.large_string()).combine_chunks()}

    def coded(self, names: Sequence[str]) -> Arrays:
        """NAME/values has each value of a column of text once, and NAME/codes each row's position in that."""
        extras: dict[str, list[pa.Array]] = {name: [] for name in names if name not in (*_TEXT_COLUMNS, "age")}
        for file in self.files if extras else ():
            for batch in file.iter_batches(columns=["extra"], use_threads=False):
                for name, chunks in extras.items():
                    chunks.append(pc.map_lookup(batch["extra"], name, "first"))
        found: Arrays = {}
        for name in names:
            column = pa.chunked_array(extras.pop(name), pa.string()) if name in extras else self._column(name)
            if name == "age":
                column = pc.if_else(pc.greater_equal(column, ADULT_AGE), age_group(ADULT_AGE), age_group(0))
            values = pc.unique(column).drop_null()
            found |= {f"{name}/codes": narrowed(_positions(column, values)), f"{name}/values": values}
        return found

    def _column(self, name: str) -> pa.ChunkedArray:
        return pa.concat_tables(file.read([name], use_threads=False) for file in self.files)[name]

    def _shard_numbers(self) -> np.ndarray:
        numbers, before = [], 0
        for part, file in zip(self.parts, self.files, strict=True):
            names = pa.array(list(part.shards), pa.string())
            numbers.append(_positions(file.read(["shard"], use_threads=False)["shard"], names) + before)
            before += len(names)
        return narrowed(np.concatenate(numbers))

    def _links(self, source: np.ndarray, recordings: np.ndarray) -> Arrays:
        """Find each row's recording, where its data set has recordings."""
        codes, names = self.coded(["recording"]).values()
        row_of = np.full((len(self.parts), len(names) + 1), UNKNOWN, np.int32)
        row_of[source[recordings], codes[recordings]] = recordings
        parent = row_of[source, codes]

        counts, digests = [], []
        for file in (file for part, file in zip(self.parts, self.files, strict=True) if part.of_recordings):
            for batch in file.iter_batches(columns=["events", "audio_digest"], use_threads=False):
                counts += pc.list_value_length(batch["events"]).to_pylist()
                digests += [int(digest[:16], 16) for digest in batch["audio_digest"].to_pylist()]
        has_events = np.zeros(len(source), bool)
        has_events[recordings] = counts
        is_timed = (parent == UNKNOWN) | has_events[parent]
        return {"parent": parent, "is_timed": is_timed, "recording_digests": np.array(digests, np.uint64)}

    def _patients(self, source: np.ndarray, texts: Arrays) -> Arrays:
        """Number the patients by `link_patients`, from each distinct combination of data set, id and site."""
        ids = texts["patient/codes"]
        sites = texts["site/codes"]
        id_values = texts["patient/values"].to_pylist()
        site_values = [*texts["site/values"].to_pylist(), ""]
        known = np.flatnonzero(ids != UNKNOWN)
        combined = source[known].astype(np.int64) * len(id_values) + ids[known]
        _, first, member = np.unique(
            combined * len(site_values) + sites[known] + 1, return_index=True, return_inverse=True
        )
        corpora = [part.dataset.manifest["corpus"] for part in self.parts]
        records = [
            PatientRecord(int(source[row]), corpora[source[row]], site_values[sites[row]], id_values[ids[row]])
            for row in known[first]
        ]
        numbers = np.array(link_patients(records), np.int32)
        patient = np.full(len(source), UNKNOWN, np.int32)
        patient[known] = numbers[member]
        first_records = [records[index] for index in np.unique(numbers, return_index=True)[1]]
        patient_by_id = {record.qualified_id: number for record, number in zip(records, numbers, strict=True)}
        return {
            "patient": patient,
            "patient_names": pa.array([record.display_name for record in first_records], pa.string()),
            "qualified_ids": pa.array(list(patient_by_id), pa.string()),
            "qualified_id_patient": np.array(list(patient_by_id.values()), np.int32),
        }


def narrowed(numbers: np.ndarray) -> np.ndarray:
    """In the smallest signed type that also holds the next number up."""
    return numbers.astype(np.min_scalar_type(-2 - int(numbers.max(initial=0))))


def _positions(column: pa.ChunkedArray, values: pa.Array) -> np.ndarray:
    return pc.index_in(column, values).fill_null(UNKNOWN).to_numpy()
