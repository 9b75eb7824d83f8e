"""What a column's name says about it, and how a typed name is matched."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from bettest.values.errors import BettestError, option

_USUAL_NAMES = {
    "variant": "variant variants variant_id variant_name variation variation_id variation_name "
    "group group_name arm arm_name version bucket condition treatment assignment test_group "
    "ab_group experiment_group treatment_group test_variant experiment_variant row_labels",
    "visitors": "visitors users n count trials participants samples sample_size unique_visitors "
    "unique_users user_count",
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
    "lift": "lift relative_lift uplift",
    "standard_error": "standard_error se stderr std_error std_err lift_se",
    "date": "date day ds dt event_date exposure_date assignment_date visit_date report_date "
    "snapshot_date timestamp datetime time ts event_time event_timestamp exposed_at assigned_at "
    "assigned_on assignment_time exposure_time enrolled_at first_exposure created_at "
    "time_since_start days_since_start elapsed_days",
    "by": "experiment experiment_id experiment_name experiment_key exp exp_id exp_name test "
    "test_id test_name ab_test ab_test_id ab_test_name flag_key",
    "metrics": "metric metric_id metric_name kpi",
}
SIDES = ("control ctrl baseline c a", "treatment treat test variant t b")
_RUNNING = r"cumulative|cumul|cumsum|cum|running|to date|so far"
_ARM = r"\b(?:(?:control|ctrl|baseline|treatment|treat|test|variant|variation|t)(?: ?\d+)?|[a-h])\b"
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


@lru_cache(maxsize=1024)
def words(name: str) -> str:
    """A name as lower-case words: `visitorId` is `visitor id`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", str(name)))
    spelt = re.sub(r"%|percent(age)?(?![a-z])", " pct ", spaced.casefold())
    return " ".join(re.findall(r"[^\W_]+", spelt))


@lru_cache(maxsize=1024)
def key(name: str) -> str:
    """The heart of a name: `Total Users` and `n_users` are both `users`."""
    heart = re.sub(rf"\b({_RUNNING}|total|unique|sum of|num|number of|n|daily)\b", "", words(name))
    return (heart.strip() or words(name)).replace(" ", "")


def stem(name: str, side: str) -> str | None:
    """What is left of a name such as count_c without the word for its arm."""
    parts = words(name).split()
    rest = [word for word in parts if word not in side.split()]
    return key(" ".join(rest)) if len(rest) == len(parts) - 1 else None


USUAL = {role: set(map(key, names.split())) for role, names in _USUAL_NAMES.items()}
USUAL["visitors"] |= USUAL["activity"]
USUAL["metric"] |= USUAL["amount"]
for _role in ("lift", "standard_error"):
    USUAL[_role] |= {name for bare in USUAL[_role] for name in (f"{bare}pct", f"pct{bare}")}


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


def is_usual(name: str) -> bool:
    """Whether a name is that of any part that a column can play."""
    stems = {key(name), *(stem(name, side) for side in SIDES)}
    return any(stems & keys for keys in USUAL.values()) or bool(person_ids([name]))


class _Says:
    """A test of whether a name holds any of some words, given as a regular expression."""

    def __init__(self, pattern: str) -> None:
        self._pattern = re.compile(rf"\b({pattern})\b")

    def __call__(self, name: str) -> bool:
        return bool(self._pattern.search(words(name)))


is_id = _Says(rf"{_ID}$|email$|^(login|username|acct|account|household|company|school|org)(id)?$")
is_order_id = _Says(rf"^({_ORDER}) ?{_ID}$|^order$")
is_of_an_order = _Says(rf"^({_ORDER})(ed|d)? (at|date|time|ts|value|total|amount)$")
is_amount = _Says(f"({'|'.join(sorted(USUAL['amount']))}|price|cost|value|usd|eur|gbp)$")
is_per_event = _Says("(order|session|basket|transaction|purchase|aov)(?!.* (user|visitor))")
is_percent = _Says("pct")
is_running = _Says(_RUNNING)
is_rolling = _Says(r"rolling|trailing|moving|dau|wau|mau|active")
is_weeks = _Says(r"^weeks?( (no|nr|num|number|since start))?$")
is_moment = _Says(r"(at|on|date|datetime|time|timestamp|ts)( (utc|s|ms|unix|epoch))?$")
is_elapsed = _Says("since|elapsed")
is_snapshot = _Says("snapshot|as ?of|extract(ed)?|export(ed)?|refresh(ed)?|since|retention")
is_period = _Says(r"date|days?|weeks?|months?|period|time|snapshot|as ?of|run|look|checkpoint")
# What group-bys call the number of rows.
is_tally = _Says(r"^(counts?|count star|count 1|cnt|len|size|freq|frequency|n|0)$")
# People who did something, such as buyers, retained_7d or users_who_paid.
counts_people = _Says(
    r"^((total|unique|cum|cumulative|n|num|d?\d+d?|users?|visitors?|who) )*"
    r"([a-z]{3,}(ed|ers)|paid|bought|won)( (users?|visitors?|day|d?\d+d?|up|to cart|[a-ct]))*$"
    "|conversions?|signups?|sign ups?"
)
# A visitor has one value of such a column.
is_segment = _Says(
    "country|region|market|city|state|geo|device|mobile|platform|browser|os|channel|source|medium"
    "|language|locale|gender|(?<!cohort )age|tier|plan|store|weekday|day of week|hour|new|returning"
)
# One visitor may well have every value of such a column.
is_overlapping = _Says(
    "goal|event|action|step|stage|funnel|measure|outcome|window|horizon|attribution|page|screen"
    "|dimension|dim|breakdown|cut|slice|grouping|segment type|conversion type"
)


def listing(values: Sequence[object], most: int = 12) -> str:
    """Some values for a message."""
    return ", ".join(map(repr, values[:most])) + (", ..." if len(values) > most else "")


def matching_columns(names: Sequence[str], wanted: object) -> list[str]:
    """The columns that are called `wanted` or, failing that, so but for case and punctuation."""
    for same in (str, str.casefold, words):
        if matches := [name for name in names if same(name) == same(str(wanted))]:
            return matches
    return []


def find_column(names: Sequence[str], wanted: object, role: str) -> str:
    """The column that the caller means, whatever its spaces and letter case."""
    matches = matching_columns(names, wanted)
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise BettestError(f"Several columns are called {wanted!r}: rename all but one.")
    close = difflib.get_close_matches(str(wanted), names, n=1)
    # The command takes these one at a time, under the singular.
    flag = option(role).replace("s (", " (") if role in ("segments", "covariates") else option(role)
    raise BettestError(
        f"There is no column {wanted!r}: set {flag} to one of {listing(names, 30)}."
        + (f" Did you mean {close[0]!r}?" if close else "")
    )
