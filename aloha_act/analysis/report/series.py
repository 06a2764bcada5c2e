"""The encoding of the viewer's plotted series."""

import base64
from typing import Any

from numpy.typing import NDArray


def encode_series(values: NDArray[Any]) -> str:
    """Return `values` as base64 of little-endian float32."""
    return base64.b64encode(values.astype("<f4").tobytes()).decode()
