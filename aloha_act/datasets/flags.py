"""Maps the time ranges of an episode's flags to its rows."""

import h5py
import numpy as np

from aloha_act.datasets import schema
from aloha_act.datasets.values import Mask


def read_flagged_rows(file: h5py.File, flag_count: int, row_count: int) -> Mask:
    """Return a (row_count,) mask of the stored rows that a flag covers.

    A flag with no entry in `schema.FLAG_SPANS`, as in files without that table, covers all rows.
    """
    if not flag_count:
        return np.zeros(row_count, bool)
    spans = np.asarray(file.get(schema.FLAG_SPANS, ()), np.int64).reshape(-1, 3)
    if not np.isin(np.arange(flag_count), spans[:, 0]).all():
        return np.ones(row_count, bool)
    stamps, starts, ends = file[schema.STATE_STAMPS][()], np.sort(spans[:, 1]), np.sort(spans[:, 2])
    # A row is covered if more spans have started than have ended by its stamp.
    return np.asarray(starts.searchsorted(stamps, "right") > ends.searchsorted(stamps, "left"))
