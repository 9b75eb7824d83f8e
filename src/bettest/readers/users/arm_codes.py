"""Arms as small numbers, which an engine compares far faster than text, in any spelling."""

from bisect import bisect_left
from typing import Any, NamedTuple

import numpy as np

from bettest.readers.cells import Codes, Column, as_array, as_floats, take
from bettest.readers.groups import Labels
from bettest.readers.tables import in_engine_of

UNSEEN = -1  # the code of a spelling that was not among the cells
_LONGEST_CHAIN = 16  # of tests, beyond which a join is quicker


class ArmCodes(NamedTuple):
    """The spellings in some cells, each with its arm's place among the sorted names."""

    spellings: Column
    labels: Labels

    @classmethod
    def of(cls, cells: Column) -> "ArmCodes":
        """Read cells of text."""
        codes, names = Labels.of(cells)
        ordered = sorted({*names, ""})
        place = np.array([bisect_left(ordered, name) for name in names], dtype=np.int64)
        spelling = as_array(cells.dictionary_encode(null_encoding="encode").indices)
        first = np.unique(spelling, return_index=True)[1]
        return cls(take(cells, first), Labels(place[codes[first]], ordered))

    def encoded(self, frame: Any) -> Any:
        """The frame with codes in its column `arm`. A blank is null, so that it is passed over."""
        import narwhals as nw
        import pyarrow as pa

        arm = nw.col("arm")
        if len(self.spellings) > _LONGEST_CHAIN:
            lookup = in_engine_of(
                pa.table({"arm": self.spellings, "code": self.labels.codes}), frame
            )
            frame, code = frame.join(lookup, on="arm", how="left"), nw.col("code").fill_null(UNSEEN)
        else:
            code = nw.lit(UNSEEN)
            for cell, number in zip(
                self.spellings.to_pylist(), self.labels.codes.tolist(), strict=True
            ):
                code = code if cell is None else nw.when(arm == cell).then(number).otherwise(code)
        frame = frame.with_columns(arm=nw.when(~arm.is_null()).then(code.cast(nw.Int32)))
        return frame.with_columns(arm=nw.when(arm != 0).then(arm))

    def decoded(self, column: Column) -> Labels:
        """The labels of the codes that came back."""
        codes: Codes = as_floats(column).astype(np.int64)
        return Labels(codes, self.labels.names)
