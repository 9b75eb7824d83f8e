"""The tables of the warehouse whose Ibis URL is in `BETTEST_CONNECTION`, which is kept secret."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote_plus

import click

from bettest.values.errors import BettestError

VARIABLE = "BETTEST_CONNECTION"
# The spelling alone tells a path from a table's name, so that a stray file cannot change a result.
_PATH = re.compile(
    r"^-$|[/\\*?#]|\.(csv|tsv|txt|parquet|pq|xlsx|gz|zst|bz2|xz|zip)$", re.IGNORECASE
)
# After the user's name, or as a parameter. One that was not escaped may hold any character.
_PASSWORDS = (r"://[^:]*:(.*)@", r"(?i)[?&;][^=&;]*(?:pass|pwd|token|secret|key)[^=&;]*=([^&;]*)")


class Warehouse:
    """Connects when a table is first asked for, and disconnects when the command ends."""

    def __init__(self) -> None:
        self._url = _url()
        self._tables: dict[str, object] = {}

    def table(self, text: str) -> object:
        """The table of this name, as `events` or `web.events`.

        It is `None` for a path, and for any text if there is no warehouse.
        """
        if not self._url or _PATH.search(text):
            return None
        if text not in self._tables:
            connection = self._connection
            if isinstance(connection, BettestError):
                raise connection
            database, _, name = text.rpartition(".")
            try:
                self._tables[text] = connection.table(name, database=database or None)
            except Exception as error:  # each driver has its own kinds
                raise BettestError(
                    f"Cannot open the table {text!r} through {VARIABLE} ({self._reason(error)}). "
                    f"If it is a file or a folder, write it as ./{text}."
                ) from None
        return self._tables[text]

    def source(self, given: Any) -> Any:
        """What was typed, with a table in place of a name that stands alone."""
        texts = given if isinstance(given, list) else [given]
        table = self.table(texts[0]) if len(texts) == 1 and isinstance(texts[0], str) else None
        return given if table is None else table

    @cached_property
    def _connection(self) -> Any:
        """The back end, or else the error, so that a server that is down is tried only once."""
        try:
            import ibis
        except ImportError:
            return BettestError(f"{VARIABLE} needs Ibis: install bettest[ibis], or unset it.")
        scheme, _, file = self._url.partition("://")
        if scheme == "sqlite" and not Path(file).is_file():  # which SQLite would make
            return BettestError(f"Cannot connect through {VARIABLE}: there is no such file.")
        try:
            # DuckDB would otherwise lock its file against other readers, or make an empty one.
            settings = {"read_only": True} if scheme == "duckdb" else {}
            connection = ibis.connect(self._url, **settings)
        except Exception as error:  # each driver has its own kinds
            return BettestError(f"Cannot connect through {VARIABLE} ({self._reason(error)}).")

        @click.get_current_context().call_on_close
        def disconnect() -> None:
            with suppress(Exception):  # the result is out, and the server may have gone
                connection.disconnect()

        return connection

    def _reason(self, error: Exception) -> str:
        """A driver's words, less those of the URL. It may have cut a password at any sign in it."""
        rest = self._url.partition("://")[2] or self._url
        pieces = re.findall(r"[^\W_]+", f"{rest} {unquote_plus(rest)}")
        reason = " ".join(without_secrets(str(error)).split())
        return f"{type(error).__name__}: {_hidden(reason, pieces)}"


def without_secrets(text: str) -> str:
    """A message with neither the URL nor its password."""
    if not (url := _url()):
        return text
    secrets = [url, *(found for pattern in _PASSWORDS for found in re.findall(pattern, url))]
    return _hidden(text, [*secrets, *map(unquote_plus, secrets)])


def _hidden(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(set(secrets) - {""}, key=len, reverse=True):
        whole_word = rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])"
        text = re.sub(whole_word, "***", text, flags=re.IGNORECASE)
    return text


def _url() -> str:
    return os.environ.get(VARIABLE, "").strip()
