"""What a column's name says about it, and how a typed name is matched."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from bettest.values.errors import BettestError, option

_USUAL_NAMES = {
    "variant": "variant variants variant_id variant_name variation variation_id variation_name "
    "group group_name arm arm_name version bucket condition treatment assignment test_group "
    "ab_group experiment_group treatment_group test_variant experiment_variant row_labels",
    "visitors": "visitors users n count trials participants samples sample_size user_count "
    "active_users dau",
    # These count visitors in a table of totals, but may also be figures of one user.
    "activity": "impressions sessions visits exposures views total",
    "conversions": "conversions converted conversion convert clicks clicked click successes "
    "success converters converted_users is_converted has_converted purchases purchased orders "
    "signups",
    "amount": "revenue spend spent amount sales profit gmv",
    "metric": "outcome value",
    "mean": "mean avg average",
    "sd": "sd std stddev stdev std_dev standard_deviation",
    "variance": "variance var",
    "lift": "lift relative_lift uplift lift_pct uplift_pct relative_lift_pct pct_lift",
    "standard_error": "standard_error se stderr std_error std_err lift_se se_pct "
    "standard_error_pct std_error_pct",
    "date": "date day ds dt event_date visit_date report_date snapshot_date timestamp datetime "
    "time ts event_time event_timestamp event_ts created_at time_since_start days_since_start "
    "elapsed_days",
    "by": "experiment experiment_id experiment_name experiment_key exp exp_id exp_name test "
    "test_id test_name ab_test ab_test_id ab_test_name flag_key",
    "metrics": "metric metric_id metric_name kpi",
}
# The options that name one column each.
_NAMED_ROLES = (
    *("variant", "unit", "date", "event_time"),
    *("visitors", "conversions", "mean", "sd", "variance", "lift", "standard_error"),
)
# The words for the two arms in a table that has them side by side.
SIDES = ("control ctrl baseline c a", "treatment treat test variant t b")
_ARM = r"\b(?:(?:control|ctrl|baseline|treatment|treat|test|variant|variation|t)(?: ?\d+)?|[a-h])\b"
_RUNNING = "cumulative|cumul|cumsum|cum|running|to date|so far"
_ID = "(id|uuid|guid|key|hash|no|nr|num|number|ref)"
# Ids of people without spaces, the likeliest unit of a test first.
_PERSON_IDS = (
    rf"(hashed|anon|anonymous|external|app)?user(pseudo)?{_ID}?|uid",
    rf"(full)?(visitor|customer|client|player|member|person|subscriber|participant|patient|student"
    rf"|subject|shopper|buyer|guest|rider|driver|learner|cust|usr|unit){_ID}"
    r"|visitor|customer|player|participant|member|subscriber|person|cookie|distinctid",
    rf"(anonymous|anon|device|cookie|browser|install|amplitude){_ID}",
)
_ORDER = "order|transaction|txn|invoice|purchase|payment|receipt|booking|checkout|sale"
_DONE = "[a-z]{3,}ed|paid|bought|won"
_SUMMARY = re.compile(
    r"(grand |sub-?|\w+ )totals?:?|average|avg|mean"
    r"|(\w+\.? |% ?)?(diff\.?|diff[eé]rence|differenz|(up)?lift|significance|p[-_ ]?value)"
    r"( ?\(?%\)?)?"
    r"|% ?change|change ?\(?%\)?|delta|δ|∆|\w+ (vs\.?|minus|[-−–]) (a|control|baseline)"
    r"|\(\d+ rows?.*\)|(exported|generated|downloaded) (on|at|by|from)\b.*|(source|note):.*",
    re.IGNORECASE,
)
_TOTAL = re.compile(
    r"[-*]?|[(_<*]*((grand |sub-?)?totals?|totale|totaal|sum|summe|somme|overall|(ins)?gesamt"
    r"|all|alle|tous|todos|tutti|everyone|всего|итого|合計|总计)"
    r"([\W_]+(all|users|visitors|variants|variations|arms|groups|devices|countries|platforms))?[\W_]*",
    re.IGNORECASE,
)


@lru_cache(maxsize=1024)
def words(name: str) -> str:
    """A name as lower-case words: `visitorId` is `visitor id`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", str(name)))
    spelt = re.sub(r"%|percent(age)?(?![a-z])", " pct ", spaced.casefold())
    return " ".join(re.findall(r"[^\W_]+", spelt))


@lru_cache(maxsize=1024)
def key(name: str) -> str:
    """The heart of a name: `Total Users` and `n_users` are both `users`."""
    filler = rf"\b({_RUNNING}|total|unique|sum of|num|number of|n|daily|new)\b"
    return (re.sub(filler, "", words(name)).strip() or words(name)).replace(" ", "")


USUAL = {role: set(map(key, names.split())) for role, names in _USUAL_NAMES.items()}
USUAL["visitors"] |= USUAL["activity"]
USUAL["metric"] |= USUAL["amount"]


def stem(name: str, side: str) -> str | None:
    """What is left of a name such as count_c without the word for its arm."""
    parts = words(name).split()
    rest = [word for word in parts if word not in side.split()]
    return key(" ".join(rest)) if len(rest) == len(parts) - 1 else None


def split_arm(name: str) -> tuple[str, str]:
    """The arm that a name such as `Visitors B` or treatment2_users speaks of, and the rest."""
    return " ".join(re.findall(_ARM, words(name))), key(re.sub(_ARM, "", words(name)))


def person_ids(names: Sequence[str]) -> list[str]:
    """The names that are those of a person's id, the likeliest unit of a test first."""
    return [
        name
        for pattern in _PERSON_IDS
        for name in names
        if re.fullmatch(pattern, words(name).replace(" ", ""))
    ]


def is_summary(label: str) -> bool:
    """Whether a label is surely that of a row of totals or differences, or of a footer."""
    return bool(_SUMMARY.fullmatch(label))


def may_be_total(label: str) -> bool:
    """Whether a label is blank, or a word such as All or Total."""
    return bool(_TOTAL.fullmatch(label))


def is_usual(name: str) -> bool:
    """Whether a name is that of any part that a column can play."""
    stems = {key(name), *(stem(name, side) for side in SIDES)}
    return any(stems & keys for keys in USUAL.values()) or bool(person_ids([name]))


def is_person(name: str) -> bool:
    """Whether ids of this name are those of people, and not of accounts, shops or regions."""
    return bool(person_ids([name])) or key(name) in ("id", "email", "login", "username")


def is_yes_or_no(name: str) -> bool:
    """Whether a name says that a user either did something or did not."""
    return key(name) in USUAL["conversions"] or _is_something_done(name)


def is_money(name: str) -> bool:
    """Whether a name is that of what one event brought in, and not of a total or a mean."""
    return is_amount(name) and not _is_a_summary(name)


def _says(pattern: str) -> Callable[[str], bool]:
    """A test of whether a name holds any of some words, given as a regular expression."""
    search = re.compile(rf"\b({pattern})\b").search
    return lambda name: bool(search(words(name)))


is_id = _says(rf"{_ID}$|email$|^(login|username|acct|account|household|company|school|org)(id)?$")
is_order_id = _says(rf"^({_ORDER}) ?{_ID}$|^order$")
is_of_an_order = _says(rf"^({_ORDER})(ed|d)? (at|date|time|ts|value|total|amount)$")
is_amount = _says(
    rf"({'|'.join(sorted(USUAL['amount']))}|price|cost|^value|({_ORDER}|basket|event) value"
    r"|usd|eur|gbp)( cents)?$"
)
_is_a_summary = _says(f"{_RUNNING}|lifetime|ltv|user|customer|avg|average|mean|per|unit|rate")
_is_something_done = _says(
    rf"^((is|has|did|was) .*|({_DONE}|purchase|signup|retention|churn|bounce)( (day )?d?\d+d?)?)$"
)
is_per_event = _says("(order|session|basket|transaction|purchase|aov)(?!.* (user|visitor))")
is_percent = _says("pct")
# What group-bys call the number of rows.
is_tally = _says(r"^(counts?|count star|count 1|cnt|len|size|freq|frequency|n|0)$")
# People who did something, such as buyers, retained_7d or users_who_paid.
counts_people = _says(
    r"^((total|unique|cum|cumulative|new|n|num|d?\d+d?|users?|visitors?|who) )*"
    rf"({_DONE}|[a-z]{{3,}}ers)( (users?|visitors?|day|d?\d+d?|up|to cart|[a-ct]))*$"
    "|conversions?|signups?|sign ups?"
)
# A user has one value of such a column.
is_segment = _says(
    "country|region|market|city|state|geo|device|mobile|platform|browser|os|channel|source|medium"
    "|language|locale|gender|(?<!cohort )age|tier|plan|store|weekday|day of week|hour|new|returning"
)
is_kind_of_event = _says("event|action|step|stage|goal|page|screen")

is_running = _says(_RUNNING)
is_new = _says("new")
is_elapsed = _says("since start|elapsed days")
is_weeks = _says(r"^weeks?( (no|nr|num|number|since start))?$")
is_period = _says(r"(date|day|week|month|period|snapshot|as ?of)( (no|nr|num|number|start))?$")
is_moment = _says(r"(at|on|date|datetime|day|dt|ds|time|timestamp|ts)( (utc|s|ms|unix|epoch))?$")
has_time_of_day = _says("at|datetime|time|timestamp|ts")
is_of_joining = _says(
    r"assign\w*|expos\w*|enrol\w*|bucketed|entry|entered|join|joined"
    r"|first (seen|visit|session|touch)"
)
# Times that have nothing to do with the test, or that may depend on a user's arm.
is_unrelated_time = _says(
    r"birth\w*|dob|(export|extract|load|sync|ingest|insert|updat|modif|churn|cancel)\w*"
    r"|last|latest|recent|max|until|exit|end|ended"
)
is_of_an_outcome = _says(r"(order|purchas|convers|convert|click|churn|cancel)\w*|paid")
is_of_an_account = _says(r"(sign|regist|install|cohort)\w*|(user|account) creat\w*")


def is_of_the_user(name: str) -> bool:
    """Whether a column of times dates the user or their record, by its name."""
    return is_of_joining(name) or is_of_an_account(name) or is_unrelated_time(name)


def listing(values: Sequence[object], most: int = 12) -> str:
    """Some values for a message."""
    return ", ".join(map(repr, values[:most])) + (", ..." if len(values) > most else "")


def matching_columns(names: Sequence[str], wanted: str) -> list[str]:
    """The columns that are called `wanted` or, failing that, so but for case and punctuation."""
    for same in (str, str.casefold, words):
        if matches := [name for name in names if same(name) == same(wanted)]:
            return matches
    return []


def find_column(names: Sequence[str], wanted: str, role: str) -> str:
    """The column that the caller means. `role` is the option that named it."""
    matches = matching_columns(names, wanted)
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise BettestError(f"Several columns are called {wanted!r}: rename all but one.")
    close = difflib.get_close_matches(wanted, names, n=1)
    # The command takes these one at a time, under the singular.
    flag = option(role).replace("s (", " (") if role in ("segments", "covariates") else option(role)
    raise BettestError(
        f"There is no column {wanted!r}: set {flag} to one of {listing(names, 30)}."
        + (f" Did you mean {close[0]!r}?" if close else "")
    )


class Roles:
    """Finds the column for each role in a table, by the options and else by the usual names.

    Args:
        names: The table's columns.
        options: The read's options, of which those that name a column are looked at.
        taken: Further columns that were named for a part of their own.
    """

    def __init__(
        self, names: Sequence[str], options: Mapping[str, Any], taken: Iterable[str | None] = ()
    ) -> None:
        self.names = names
        self.named = {role: options[role] for role in _NAMED_ROLES if role in options}
        given = [*self.named.values(), *options.get("by", ()), *filter(None, taken)]
        self.free = [name for name in names if words(name) not in set(map(words, given))]

    def has(self, name: str) -> bool:
        """Whether a column is called so."""
        return bool(matching_columns(self.names, name))

    def usual(self, role: str) -> list[str]:
        """The columns with a usual name for the role, unless they were named for another."""
        return [name for name in self.free if key(name) in USUAL[role]]

    def one(self, role: str, matches: Sequence[str] | None = None) -> str | None:
        """The column named for the role, or else the only one of `matches` or the usual ones."""
        if role not in self.named:
            return self.only(role, self.usual(role) if matches is None else matches)
        return find_column(self.names, self.named[role], role) if self.named[role] else None

    def only(self, role: str, matches: Sequence[str]) -> str | None:
        """The one column among `matches`, if any. A day's own figure wins over a running total."""
        matches = [name for name in matches if not is_running(name)] or matches
        if len(set(matches)) > 1:
            raise BettestError(
                f"Each of {listing(matches)} could be the {role.replace('_', ' ')}: name one with "
                f"{option(role)}."
            )
        return find_column(self.names, matches[0], role) if matches else None

    def question(self, what: str, *roles: str) -> BettestError:
        """The error that asks which column holds `what`."""
        return BettestError(
            f"Cannot tell which of the columns {listing(self.names, 30)} holds {what}: name it "
            f"with {' or '.join(map(option, roles))}."
        )
