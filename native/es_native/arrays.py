"""The types of the arrays that kernels take, for annotations."""

import numpy as np
from numpy.typing import NDArray

Float32Array = NDArray[np.float32]
Float64Array = NDArray[np.float64]
Int64Array = NDArray[np.int64]

FLOAT32_BYTES = 4
FLOAT64_BYTES = 8
