"""Results in words: each kind of result is described once, as a `Document`."""

from functools import singledispatch
from importlib import import_module

from bettest.decision.thresholds import Thresholds
from bettest.tasks.result import Result
from bettest.values.errors import BettestError
from bettest.views.document import Document


@singledispatch
def description(result: Result, *thresholds: Thresholds) -> Document:
    """Each task's module registers its results here."""
    raise NotImplementedError(type(result))


def as_result(result: object) -> Result:
    """The argument, or an error if it is not a result."""
    if not isinstance(result, Result):
        raise BettestError(
            f"A {type(result).__name__} is not a result: give what analyze, check, plan or "
            "learn_prior returned."
        )
    return result


def describe(result: Result, *thresholds: Thresholds) -> Document:
    """The result as a document. A part of an analysis may be given the thresholds of the whole."""
    # Imported on demand, so that one command does not pay for the others.
    import_module(f"{__name__}.{result.topic}")
    return description(result, *thresholds)
