"""A clip's action units as a vector."""

from typing import Literal

import numpy as np

from mer_core.data.clips import Clip
from mer_core.errors import UserError
from mer_core.methods.base import Inputs
from mer_core.motion.flow import FACS_REGIONS, UNIT_FLOW_SIZE, estimate_units

UnitSource = Literal["estimated", "annotated"]

_FACS_CODES = 100  # every code has at most two digits


class UnitInputs(Inputs):
    units: UnitSource

    @property
    def length(self) -> int:
        return _FACS_CODES if self.units == "annotated" else len(FACS_REGIONS)

    def __call__(self, clip: Clip) -> np.ndarray:
        if self.units == "estimated":
            return estimate_units(clip.frames(UNIT_FLOW_SIZE), clip.apex_position())
        if clip.units is None:
            raise UserError("it has no annotated action units: use --set units=estimated")
        return np.isin(np.arange(_FACS_CODES), clip.units).astype(np.float32)
