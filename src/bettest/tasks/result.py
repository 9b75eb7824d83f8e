"""What every result can do: become a dict or a dataframe, and show itself."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from bettest.values.plain import plain
from bettest.values.version import VERSION

if TYPE_CHECKING:
    import pandas


class Display(Protocol):
    """How a result is shown in a terminal and in a notebook."""

    def text(self, result: "Result") -> str: ...

    def html(self, result: "Result") -> str: ...


class Result(ABC):
    """Subclasses are frozen dataclasses with `repr=False`, so that they print as their text."""

    # The package sets this to the views layer, which this layer may not import.
    display: ClassVar[Display]
    # Which part of `views.describe` puts this kind of result into words.
    topic: ClassVar[str]

    @abstractmethod
    def _fields(self) -> dict[str, Any]:
        """The figures, as `to_dict` gives them but for NumPy types and infinities."""

    @abstractmethod
    def _rows(self) -> list[dict[str, Any]]:
        """The rows of the main table."""

    @property
    def inputs(self) -> tuple[Path, ...]:
        """The files that it was read from, which no output may overwrite."""
        return ()

    @property
    def notes(self) -> tuple[str, ...]:
        """What the reader read as what, if the result comes from a table."""
        return ()

    def in_full(self) -> "Result":
        """The result with all that a report shows."""
        return self

    def to_dict(self) -> dict[str, Any]:
        """Plain values, fit for strict JSON: an infinite or undefined figure is `None`."""
        fields: dict[str, Any] = plain(self._fields())
        return fields | self._provenance()

    def _provenance(self) -> dict[str, Any]:
        return {"notes": list(self.notes), "version": VERSION}

    def to_frame(self) -> "pandas.DataFrame":
        """The main table as a pandas dataframe."""
        import pandas

        return pandas.DataFrame(self._rows())

    def __repr__(self) -> str:
        return self.display.text(self)

    def _repr_html_(self) -> str:
        return self.display.html(self)
