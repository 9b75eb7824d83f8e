"""An analysis in words: the verdict first, then what supports it."""

from bettest import plots
from bettest.tasks.analyze.course import Course
from bettest.tasks.analyze.cross_check import CrossCheck
from bettest.tasks.analyze.keep_running import KeepRunning
from bettest.tasks.analyze.result import Analysis
from bettest.tasks.analyze.sensitivity import Sensitivity
from bettest.views.describe import describe, description
from bettest.views.describe.analyze import estimate, parts, setting, verdict
from bettest.views.document import Block, Chart, Document, Notice, Section


@description.register
def _analysis(result: Analysis) -> Document:
    lead: list[Block] = [
        verdict.key_figures(result),
        *(Notice(found.message) for found in result.findings),
    ]
    if verdict.nobody_converted(result) and result.verdict != "undecided":
        lead.append(Notice("Nobody has converted in any arm, so this rests on the prior alone."))
    sections = [estimate.section(result)]
    if result.segments:
        sections += as_sections(describe(result.segments))
    if result.for_report:
        sections.append(setting.bets(result))
    sections += [*optional_sections(result), setting.section(result)]
    title = "A/B test" if result.metric == "the metric" else f"A/B test of {result.metric}"
    title += ", where lower is better" * result.lower_is_better
    return Document(title, verdict.headline(result), lead, sections, verdict.TONES[result.verdict])


def optional_sections(result: Analysis, course: bool = True) -> list[Section]:
    """A section for each part that the analysis has."""
    sections = []
    if result.sensitivity:
        alt = "The lift and the verdict under narrower and wider priors"
        chart = Chart(alt, lambda ax: plots.sensitivity(result, ax=ax))
        sections += as_sections(parts.sensitivity(result.sensitivity), chart)
    if result.keep_running:
        doubt = Notice("This holds only if the cause of the withheld verdict proves harmless.")
        doubts = [doubt] * (result.verdict == "withheld")
        sections += as_sections(parts.keep_running(result.keep_running), *doubts)
    if course and result.course:
        chart = Chart("The lift and its interval by day", lambda ax: plots.course(result, ax=ax))
        sections += as_sections(parts.course(result.course), chart)
    if result.cross_check:
        sections += as_sections(parts.cross_check(result.cross_check))
    return sections


def as_sections(part: Document, *blocks: Block) -> list[Section]:
    """A part's own document as sections of a larger one, whose lead has its findings already."""
    lead = [block for block in part.lead if not isinstance(block, Notice)]
    return [Section(part.title, [part.headline, *blocks, *lead]), *part.sections]


description.register(Sensitivity, parts.sensitivity)
description.register(KeepRunning, parts.keep_running)
description.register(Course, parts.course)
description.register(CrossCheck, parts.cross_check)
