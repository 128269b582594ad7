"""What a model has been trained or chosen on, and so cannot be tested on."""

from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from rsc_dist.stream.catalog import POOR, UNKNOWN, Catalog


@dataclass(frozen=True)
class Seen:
    people: frozenset[str] = frozenset()
    """From `Catalog.qualified_ids`."""
    audio: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    """From `Catalog.audio_id`, sorted."""
    lacks_ids: bool = False
    """The model, or one that it started from, came without the ids of its patients."""
    lacks_audio: bool = False
    """The same for the digests of its audio."""

    @staticmethod
    def of(catalog: Catalog, rows: np.ndarray) -> "Seen":
        is_chosen = np.zeros(len(catalog.label) + 1, bool)  # the last stands for an UNKNOWN recording
        is_chosen[rows] = is_chosen[catalog.parent[rows]] = True
        return Seen(_get_qualified_ids(catalog, rows), _distinct(catalog.audio_id[is_chosen[:-1]]))

    def __or__(self, other: "Seen") -> "Seen":
        return Seen(
            self.people | other.people,
            _distinct(np.concatenate([self.audio, other.audio])),
            self.lacks_ids or other.lacks_ids,
            self.lacks_audio or other.lacks_audio,
        )

    def has_patient(self, catalog: Catalog, rows: np.ndarray) -> np.ndarray:
        """Which of `rows` are of a patient whose id has been seen, or any of whose audio."""
        return self._has_id(catalog, rows) | _of_the_same_patients(catalog, self._has_audio(catalog))[rows]

    def leaks(self, catalog: Catalog, rows: np.ndarray) -> np.ndarray:
        """Which of `rows` must stay out of a score: those of a patient who has been seen.

        The official test split of a public corpus stays as published, though it may share patients with that
        corpus's train split. Only audio of its own can leak there.
        """
        is_table = np.array([dataset.manifest["corpus"] == "table" for dataset in catalog.datasets])[catalog.source]
        is_published = ~is_table & ~catalog.column("split").equals("train")
        if_published = _of_the_same_patients(catalog, self._has_audio(catalog) & is_published)[rows]
        return np.where(is_published[rows], if_published, self.has_patient(catalog, rows))

    def namesakes(self, catalog: Catalog, rows: np.ndarray) -> int:
        """How many patients have the id of one who was seen, where only one of the two has a site."""
        seen = {(corpus, bool(site), name) for corpus, site, name in (one.split("/", 2) for one in self.people)}
        unseen_ids = _get_qualified_ids(catalog, rows[~self._has_id(catalog, rows)])
        parts = (qualified_id.split("/", 2) for qualified_id in unseen_ids)
        return len({(corpus, name) for corpus, site, name in parts if (corpus, not site, name) in seen})

    def _has_id(self, catalog: Catalog, rows: np.ndarray) -> np.ndarray:
        is_seen = np.array([qualified_id in self.people for qualified_id in catalog.qualified_ids], bool)
        return np.isin(catalog.patient[rows], catalog.qualified_id_patient[is_seen])

    def _has_audio(self, catalog: Catalog) -> np.ndarray:
        if not len(self.audio):
            return np.zeros(len(catalog.label), bool)
        ids = catalog.audio_id
        heard = self.audio.take(self.audio.searchsorted(ids), mode="clip") == ids
        return heard | (heard[catalog.parent] & (catalog.parent != UNKNOWN))


def _get_qualified_ids(catalog: Catalog, rows: np.ndarray) -> frozenset[str]:
    """Return the ids of the patients of `rows` at all of their sites, including sites that `rows` lack."""
    return frozenset(compress(catalog.qualified_ids, np.isin(catalog.qualified_id_patient, catalog.patient[rows])))


def _distinct(numbers: np.ndarray) -> np.ndarray:
    """Asking for counts makes NumPy sort. Otherwise it hashes, which is far slower on millions of different numbers."""
    return np.unique(numbers, return_counts=True)[0]


def _of_the_same_patients(catalog: Catalog, is_chosen: np.ndarray) -> np.ndarray:
    """Those rows, and all of their patients'. One of poor quality may be silence, which anyone's can equal."""
    patients = np.setdiff1d(catalog.patient[is_chosen & (catalog.label != POOR)], [UNKNOWN])
    return is_chosen | np.isin(catalog.patient, patients)
