"""Results in words: each kind of result is described once, as a `Document`."""

from functools import singledispatch

from bettest.tasks.result import Result
from bettest.values.errors import BettestError
from bettest.views.document import Document


@singledispatch
def description(result: Result) -> Document:
    """Each task's module registers its results here."""
    raise NotImplementedError(type(result))


def as_result(result: object) -> Result:
    if not isinstance(result, Result):
        raise BettestError(
            f"A {type(result).__name__} is not a result: give what analyze, check, plan or "
            "learn_prior returned."
        )
    return result


def describe(result: Result) -> Document:
    """The result as a document."""
    # Imported on demand, so that one command does not pay for the others.
    match result.topic:
        case "analyze":
            from bettest.views.describe import analyze  # noqa: F401
        case "archive":
            from bettest.views.describe import archive  # noqa: F401
        case "check":
            from bettest.views.describe import check  # noqa: F401
        case "impact":
            from bettest.views.describe import impact  # noqa: F401
        case "learn":
            from bettest.views.describe import learn  # noqa: F401
        case "plan":
            from bettest.views.describe import plan  # noqa: F401
        case "scorecard":
            from bettest.views.describe import scorecard  # noqa: F401
        case "segments":
            from bettest.views.describe import segments  # noqa: F401
    return description(result)
