"""A document as plain text."""

import io
import shutil

from rich import box, table
from rich.console import Console, RenderableType
from rich.text import Text

from bettest.values.words import printable
from bettest.views.document import (
    UNSAFE,
    Block,
    Bullets,
    Card,
    Chart,
    Code,
    Document,
    Fact,
    Facts,
    Notice,
    Table,
)

_PIPE_WIDTH = 100  # where there is no terminal to ask
_WIDEST = 120  # longer lines are hard to read
_RULED_HEAD = box.Box("    \n    \n -- \n" + "    \n" * 5, ascii=True)


def render(document: Document) -> str:
    """Everything but the charts, wrapped to the terminal's width."""
    parts = [_block(block) for block in (document.headline, *document.lead)]
    for section in document.sections:
        if blocks := [text for block in section.blocks if (text := _block(block))]:
            title = printable(section.title) + UNSAFE * section.unsafe
            parts += [f"{title}\n{'-' * len(title)}\n{blocks[0]}", *blocks[1:]]
    return "\n\n".join(filter(None, parts))


def _block(block: Block) -> str:
    match block:
        case Chart():
            return ""
        case Code(text):
            return "\n".join(f"  {printable(line)}" for line in text.split("\n"))
        case Facts(facts):
            return _hanging([(fact.label, _figure(fact)) for fact in facts], gap=2)
        case Bullets(items):
            return _hanging([("-", item) for item in items], gap=1)
        case Notice(text):
            return _hanging([("!", text)], gap=1)
        case Card():
            return _card(block)
        case Table():
            shown, more = block.abridged()
            return "\n".join(filter(None, [_grid(shown), more]))
        case _:
            return _lay_out(_text(block))


def _figure(fact: Fact) -> str:
    return fact.value + UNSAFE * fact.unsafe + f"  ({fact.detail})" * bool(fact.detail)


def _card(card: Card) -> str:
    lines = [card.text]
    for one in card.intervals:
        figures = filter(None, [one.lift + UNSAFE * one.unsafe, one.ends, one.status])
        lines.append(f"{one.name} ({one.detail}): {', '.join(figures)}")
    title = _text(f"{card.name}: {card.badge}" + f" ({card.detail})" * bool(card.detail))
    return f"{_lay_out(title)}\n{_hanging([(' ', line) for line in lines], gap=1)}"


def _grid(block: Table) -> str:
    grid = table.Table(box=_RULED_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for index, name in enumerate(block.header):
        grid.add_column(_text(name), justify="right" if index else "left", overflow="fold")
    for row in block.rows:
        grid.add_row(*map(_text, row))
    return _lay_out(grid)


def _hanging(rows: list[tuple[str, str]], gap: int) -> str:
    """Labels on the left, each with its text wrapped beside it."""
    grid = table.Table.grid(padding=(0, gap))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for row in rows:
        grid.add_row(*map(_text, row))
    return _lay_out(grid)


def _text(text: str) -> Text:
    return Text(printable(text))


def _lay_out(renderable: RenderableType) -> str:
    width = min(shutil.get_terminal_size((_PIPE_WIDTH, 24)).columns, _WIDEST)
    page = io.StringIO()
    Console(file=page, width=width, color_system=None, force_jupyter=False).print(renderable)
    return "\n".join(line.rstrip() for line in page.getvalue().splitlines())
