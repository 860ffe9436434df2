"""Find the column of a file or a frame that holds each feature, and refuse where it is in doubt.

An optional feature with no column counts as not measured. But if an unused column holds
measurements, it could be that feature under another name, so the rows are refused.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from medpredict.errors import InputError, Problem, listed, quoted
from medpredict.task.definition import Outcome, Task
from medpredict.task.names import Match, normalise_name, words_of

# The columns that scoring adds to a file, with `base` and `contribution_<feature>` between them.
RESULT_COLUMNS = ("prediction", "probability", "missing", "warnings", "error")
LAST_COLUMNS = ("model_version", "threshold")

_ID = re.compile(
    r"(patient|sample|subject|record|study|case|person|participant)(id|no|number|code|#)|id(number|#)?"
    r"|mrn|pid"
)
_PERSON = "patient|pat|pt|u?subj|subject|person|participant|individual|member|paciente|patienten"
_NUMBER = "id|identifier|no|nr|nbr|num|number|code|key"
_NAMES_A_PATIENT = re.compile(
    rf"({_NUMBER})?({_PERSON})({_NUMBER})|({_NUMBER})({_PERSON})|patient|subject|participant"
    r"|mrn|pid|eid|nhsnumber|medicalrecordnumber"
)
LABEL_NAMES = {"outcome", "class", "label", "target", "diagnosis", "type", "result", "y"}
_ROW_NUMBER = re.compile(r"|unnamed\d+|index|rows?|rownames?|rowid|rownumber|no|nr|x|obs")
# A message must not repeat a header that may be a patient's value.
_LOOKS_LIKE_A_VALUE = re.compile(r"[=:]\s*\d|^\W*\d+(\W|$)")
_MOST_OPTIONS_SHOWN = 3
_MOST_COLUMNS_COMPARED = 200


class Placement(NamedTuple):
    """Where a feature's values are, and the unit that they are in if it is not the feature's."""

    column: int
    unit: str | None = None
    factor: float = 1


Placements = dict[int, Placement]  # by the feature's index, in order, if it has a column


def in_order(task: Task, start: int = 0) -> Placements:
    """The features side by side, in the task's order, from this column on."""
    return {index: Placement(start + index) for index in range(len(task.features))}


def is_id(name: str) -> bool:
    return bool(_ID.fullmatch(normalise_name(name)))


def names_a_patient(header: str) -> bool:
    return bool(_NAMES_A_PATIENT.fullmatch(normalise_name(header)))


def label_names(task: Outcome) -> set[str]:
    """What a label column may be called, normalised."""
    own = [name for name in (task.labels[1], *task.label_spellings[1]) if len(name) > 1]
    return LABEL_NAMES | set(map(normalise_name, [task.name, task.label_column or task.name, *own]))


def is_measurement(task: Task, name: str, numbers: Sequence[float | str]) -> bool:
    """Whether a column with these numbers in it may be a measurement, and is not just a label."""
    distinct = set(numbers)
    is_named_as_label = len(distinct) <= 2 and normalise_name(name) in label_names(task)
    is_two_valued = len(distinct) == 2 and len(numbers) >= 20  # Fewer may be so by chance.
    return bool(distinct - {0, 1}) and not (is_named_as_label or is_two_valued)


def holds_levels(task: Task, name: str, values: Sequence[object]) -> bool:
    """Whether a column's values are all levels of some category, and it is not just a label."""
    distinct = {str(value) for value in values}
    if not distinct or normalise_name(name) in label_names(task):
        return False
    return any(f.levels and math.inf not in map(f.level_number, distinct) for f in task.features)


def _is_bookkeeping(name: str) -> bool:
    """Whether a column holds an id, a row number or a result of earlier scoring."""
    bare = re.sub("^(input_)+", "", name)
    if bare in (*RESULT_COLUMNS, "base", *LAST_COLUMNS) or bare.startswith("contribution_"):
        return True
    return (
        is_id(name) or "id" in words_of(name) or bool(_ROW_NUMBER.fullmatch(normalise_name(name)))
    )


def parse_choices(pairs: Sequence[str]) -> dict[str, str]:
    """Read each FEATURE=HEADER."""
    parts = [pair.partition("=") for pair in pairs]
    chosen = {feature: header for feature, equals, header in parts if equals}
    if len(chosen) < len(pairs):
        raise InputError("Give each column as FEATURE=HEADER, and each feature once.")
    return chosen


def unknown_columns(task: Task, header: Sequence[str], set_aside: Collection[str]) -> list[int]:
    """The columns whose name is not a feature's, not bookkeeping, and not in `set_aside`."""
    unknown = []
    for column, name in enumerate(header):
        if _match_header(task, name) or _is_bookkeeping(name):
            continue
        if not any(same_name(name, other) for other in set_aside):
            unknown.append(column)
    return unknown


def match_columns(
    task: Task, header: Sequence[str], measured: Collection[int], chosen: Mapping[str, str | None]
) -> Placements:
    """Match the features to the header.

    `measured` are those of the `unknown_columns` that hold measurements, and so may be a feature
    under another name. `chosen` is the user's header for some features, and overrules the names.
    """
    decided = _chosen_placements(task, header, chosen)
    placements = {index: placement for index, placement in decided.items() if placement}
    taken = {placement.column for placement in placements.values()}
    unused = [column for column in measured if column not in taken]
    candidates: dict[int, list[Placement]] = {}
    for column, name in enumerate(header):
        match = _match_header(task, name)
        if match and match.feature not in decided and column not in taken:
            placement = Placement(column, match.unit, match.factor)
            candidates.setdefault(match.feature, []).append(placement)

    problems = []
    for index, found in candidates.items():
        placements[index] = found[0]
        columns = [placement.column for placement in found]
        if unused:
            columns += _parts_of_name(task.names[index], header, columns[0], unused)
        if len(columns) > 1:
            problems.append(_several_columns(task, header, index, columns))
    unmatched = sorted(set(range(len(task.features))) - {*decided, *placements})
    lacks_required = not all(task.features[index].optional for index in unmatched)
    if lacks_required or (unmatched and unused):
        problems += _unmatched(task, header, unmatched, unused)
    if problems:
        raise InputError(problems)
    return dict(sorted(placements.items()))


def _parts_of_name(name: str, header: Sequence[str], found: int, unused: list[int]) -> list[int]:
    """The unused columns that could be the feature as well as the one that was found.

    `skin` is a spelling of skin_thickness, but a column called `thickness` is just as likely.
    """
    if normalise_name(header[found]).startswith(normalise_name(name)):
        return []
    own_words = set(words_of(name))
    words = {column: words_of(header[column]) for column in unused}
    return [column for column in unused if words[column] and own_words.issuperset(words[column])]


def _match_header(task: Task, name: str) -> Match | None:
    if match := task.name_table.find(name):
        return match
    # pandas and R rename a second `glucose` as `glucose.1`.
    copy = re.fullmatch(r"(.+?)\.+\d+", name[:100])
    return task.name_table.find(copy[1]) if copy else None


def _chosen_placements(
    task: Task, header: Sequence[str], chosen: Mapping[str, str | None]
) -> dict[int, Placement | None]:
    """Where the user put each feature. None is for one that they said was not measured."""
    placements: dict[int, Placement | None] = {}
    for key, name in chosen.items():
        match = task.name_table.find(key)
        if match is None:
            raise InputError(task.name_table.match_keys([key])[1])
        feature = task.features[match.feature]
        if match.feature in placements:
            raise InputError(f"Two columns are chosen for {feature.label}: choose one.")
        if not name and not feature.optional:
            raise InputError(f"{feature.name} is required, so it needs a column.")
        placements[match.feature] = _chosen_placement(task, header, match, name) if name else None
    columns = [placement.column for placement in placements.values() if placement]
    if len(set(columns)) < len(columns):
        raise InputError("One column is chosen for two features.")
    return placements


def _chosen_placement(task: Task, header: Sequence[str], match: Match, name: str) -> Placement:
    column = find_column(header, name)
    if other_test := task.name_table.other_test(header[column], [match.feature]):
        raise InputError(other_test)
    if match.unit is None:  # The header may still state one, as `Insulina (pmol/L)` does.
        for unit, factor in task.features[match.feature].other_units.items():
            if normalise_name(header[column]).endswith(normalise_name(unit)):
                return Placement(column, unit, factor)
    return Placement(column, match.unit, match.factor)


def find_column(header: Sequence[str], name: str) -> int:
    """The column with this header. `column_3` is the third, whatever its header."""
    found = [c for c, each in enumerate(header) if each.strip() == name.strip()]
    found = found or [c for c, each in enumerate(header) if same_name(each, name)]
    found = found or [c for c in range(len(header)) if name == f"column_{c + 1}"]
    if len(found) > 1:
        places = listed(f"column_{column + 1}" for column in found)
        raise InputError(
            f"Several columns are called {quoted(name)}. By position, they are {places}."
        )
    if not found:
        known = listed(quoted(address(header, column)) for column in range(len(header)))
        raise InputError(f"There is no column {quoted(name)}. The columns are {known}.")
    return found[0]


def same_name(a: str, b: str) -> bool:
    return normalise_name(a) == normalise_name(b) != ""


def address(header: Sequence[str], column: int) -> str:
    """What to call a column in a message: its header, unless that is unclear or may be a value."""
    name = header[column].strip()
    is_unclear = not 0 < len(name) <= 100 or header.count(header[column]) > 1
    return f"column_{column + 1}" if is_unclear or _LOOKS_LIKE_A_VALUE.search(name) else name


def _choice(
    task: Task, header: Sequence[str], features: list[int], columns: list[int]
) -> dict[str, list[str]]:
    """A problem's `ctx`, from which a client can ask its user to match the columns."""
    return {
        "features": [task.names[index] for index in features],
        "columns": [address(header, column) for column in columns[:_MOST_COLUMNS_COMPARED]],
    }


def _several_columns(task: Task, header: Sequence[str], index: int, columns: list[int]) -> Problem:
    feature = task.features[index]
    choice = _choice(task, header, [index], columns)
    names = listed(map(quoted, choice["columns"][:20]))
    message = f"{names} could each be {feature.label} ({feature.accepted}). Choose one with"
    options = {"columns": {feature.name: "HEADER"}}
    return Problem(("body", feature.name), message, "duplicate_feature", options, choice)


def _unmatched(
    task: Task, header: Sequence[str], unmatched: list[int], unused: list[int]
) -> list[Problem]:
    """Say which features have no column and which columns have no feature, and then what to do."""
    choice = _choice(task, header, unmatched, unused)
    names = [header[column].strip() for column in unused]
    for name, count in Counter(names).items():
        if name and count > 1:
            message = (
                f"{quoted(name)} heads {count} columns, so its name does not say which is which. "
                "Give each column a name of its own, in one header row."
            )
            return [_problem(message)._replace(ctx=choice)]

    if len(unmatched) == len(task.features):
        summary = (
            f"None of the {len(header)} columns is a feature of this model, which needs "
            f"{listed(task.titles.values(), 8)}."
        )
    else:
        titles = (task.features[index].label for index in unmatched)
        summary = f"No column is named as {listed(titles)}."
    if unused:
        summary += f" Not used: {listed(map(quoted, choice['columns']))}."
    advice = _advice(task, header, unmatched, unused[:_MOST_COLUMNS_COMPARED])
    return [_problem(summary)._replace(ctx=choice), *advice]


def _advice(
    task: Task, header: Sequence[str], unmatched: list[int], unused: list[int]
) -> Iterator[Problem]:
    """Suggest `columns` options, but none that would mislabel a column or discard a likely one."""
    table = task.name_table
    free = []  # the columns that could be offered for a feature
    likely = {}  # the column that each feature is probably in
    for column in unused:
        name = header[column]
        if objection := table.other_test(name, unmatched):
            yield _problem(objection)
        elif wrong_unit := table.wrong_unit(name, unmatched):
            index, why = wrong_unit
            likely[index], feature = column, task.features[index]
            advice = f"{why} Only if it is that measurement, as {feature.accepted}, say so with"
            yield _problem(advice, columns={feature.name_and_unit: address(header, column)})
        else:
            free.append(column)
            if (meant := table.resembling(name, unmatched)) is not None:
                likely[meant] = column

    required = [index for index in unmatched if not task.features[index].optional]
    if free and len(unused) >= len(required):
        shown = sorted(unmatched, key=lambda index: index not in likely)[:_MOST_OPTIONS_SHOWN]
        offered = {index: address(header, c) for index, c in likely.items() if c in free}
        columns = {task.names[index]: offered.get(index, "HEADER") for index in shown}
        yield _problem("If a column holds the same measurement, name it with", columns=columns)
    absent = {task.names[index]: "" for index in unmatched if index not in likely}
    if absent and not required:
        yield _problem("If it was not measured at all, give it no column with", columns=absent)


def _problem(message: str, **options: object) -> Problem:
    return Problem(("body",), message, "unmatched_columns", options)
