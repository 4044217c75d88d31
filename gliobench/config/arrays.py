"""The array type of volumes and tables.

A volume's axes are (z, y, x). That is the transposed view of a NIfTI file, whose first axis varies fastest, so reading
needs no copy.
"""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
