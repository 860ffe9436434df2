"""Which column of a file or a frame holds each feature. Where there is doubt, it refuses."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from medpredict.errors import InputError, Problem, listed, quoted
from medpredict.task.definition import Outcome, Task
from medpredict.task.names import Match, normalise_name, words_of

# What a scored file gains. `contribution_<feature>` and `input_<one of these>` are ours too.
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
_LOOKS_LIKE_A_VALUE = re.compile(r"[=:]\s*\d|^\W*\d+(\W|$)")
_MOST_OPTIONS_SHOWN = 3
_MOST_COLUMNS_COMPARED = 200


class Placement(NamedTuple):
    """Where a feature's values are, and the unit that they are in if it is not the feature's."""

    column: int
    unit: str | None = None
    factor: float = 1


Placements = dict[int, Placement]  # by feature, in order; one that was not measured is absent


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
    is_two_valued = len(distinct) == 2 and len(numbers) >= 20  # fewer rows may be so by chance
    return bool(distinct - {0, 1}) and not (is_named_as_label or is_two_valued)


def holds_levels(task: Task, name: str, values: Sequence[object]) -> bool:
    """Whether a column's values are all levels of some category, and it is not just a label."""
    distinct = {str(value) for value in values}
    fits = (
        all(feature.level_number(value) != math.inf for value in distinct)
        for feature in task.features
        if feature.levels
    )
    return bool(distinct) and any(fits) and normalise_name(name) not in label_names(task)


def is_bookkeeping(name: str) -> bool:
    """Whether a column holds an id, a row number or one of our own results."""
    bare = re.sub("^(input_)+", "", name)
    ours = bare in (*RESULT_COLUMNS, "base", *LAST_COLUMNS)
    is_key = is_id(name) or "id" in words_of(name) or _ROW_NUMBER.fullmatch(normalise_name(name))
    return bool(ours or is_key or bare.startswith("contribution_"))


def parse_choices(pairs: Sequence[str]) -> dict[str, str]:
    """Read each FEATURE=HEADER."""
    parts = [pair.partition("=") for pair in pairs]
    chosen = {feature: header for feature, equals, header in parts if equals}
    if len(chosen) < len(pairs):
        raise InputError("Give each column as FEATURE=HEADER, and each feature once.")
    return chosen


def unknown_columns(task: Task, header: Sequence[str]) -> list[int]:
    """The columns whose name is neither a feature's nor bookkeeping."""
    unmatched = [column for column, name in enumerate(header) if not _match_header(task, name)]
    return [column for column in unmatched if not is_bookkeeping(header[column])]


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
            problems.append(_two_columns(task, header, index, columns))
    unmatched = sorted(set(range(len(task.features))) - {*decided, *placements})
    if unmatched and (unused or not all(task.features[index].optional for index in unmatched)):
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
    words = {column: set(words_of(header[column])) for column in unused}
    return [column for column in unused if words[column] and words[column] <= {*words_of(name)}]


def _match_header(task: Task, name: str) -> Match | None:
    if match := task.name_table.find(name):
        return match
    # pandas and R rename a second `glucose` as `glucose.1`.
    copy = re.fullmatch(r"(.+?)\.+\d+", name[:100])
    return task.name_table.find(copy[1]) if copy else None


def _chosen_placements(
    task: Task, header: Sequence[str], chosen: Mapping[str, str | None]
) -> dict[int, Placement | None]:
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
    if other_test := task.name_table.other_test(header[column], match.feature):
        raise InputError(other_test)
    if match.unit is None:  # the header may still declare one, as `Insulina (pmol/L)` does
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
    if not name or len(name) > 100 or _LOOKS_LIKE_A_VALUE.search(name):
        return f"column_{column + 1}"
    return name if header.count(header[column]) == 1 else f"column_{column + 1}"


def _choice(
    task: Task, header: Sequence[str], features: list[int], columns: list[int]
) -> dict[str, list[str]]:
    return {
        "features": [task.names[index] for index in features],
        "columns": [address(header, column) for column in columns[:_MOST_COLUMNS_COMPARED]],
    }


def _two_columns(task: Task, header: Sequence[str], index: int, columns: list[int]) -> Problem:
    feature = task.features[index]
    names = listed(quoted(address(header, column)) for column in columns[:20])
    message = f"{names} could each be {feature.label} ({feature.accepted}). Choose one with"
    options = {"columns": {feature.name: "HEADER"}}
    choice = _choice(task, header, [index], columns)
    return Problem(("body", feature.name), message, "duplicate_feature", options, choice)


def _unmatched(
    task: Task, header: Sequence[str], unmatched: list[int], unused: list[int]
) -> Iterator[Problem]:
    choice = _choice(task, header, unmatched, unused)
    names = [header[column].strip() for column in unused]
    repeated = [name for name in names if name and names.count(name) > 1]
    if repeated:
        yield _problem(
            f"{quoted(repeated[0])} heads {names.count(repeated[0])} columns, so its name does not "
            "say which is which. Give each column a name of its own, in one header row."
        )._replace(ctx=choice)
        return

    if len(unmatched) == len(task.features):
        found = f"None of the {len(header)} columns is a feature of this model, which"
        summary = f"{found} needs {listed(task.titles.values(), 8)}."
    else:
        titles = (task.features[index].label for index in unmatched)
        summary = f"No column is named as {listed(titles)}."
    if unused:
        summary += f" Not used: {listed(map(quoted, choice['columns']))}."
    yield _problem(summary)._replace(ctx=choice)

    yield from _advice(task, header, unmatched, unused[:_MOST_COLUMNS_COMPARED])


def _advice(
    task: Task, header: Sequence[str], unmatched: list[int], unused: list[int]
) -> Iterator[Problem]:
    """Suggest `columns` options, but none that would mislabel a column or discard a likely one."""
    table = task.name_table
    free, likely = [], {}
    for column in unused:
        name = header[column]
        other_tests = [why for index in unmatched if (why := table.other_test(name, index))]
        wrong_units = {index: why for index in unmatched if (why := table.wrong_unit(name, index))}
        if other_tests:
            yield _problem(other_tests[0])
        elif wrong_units:
            index, why = wrong_units.popitem()
            likely[index], feature = column, task.features[index]
            key = f"{feature.name} ({feature.unit})" if feature.unit else feature.name
            advice = f"{why} Only if it is that measurement, as {feature.accepted}, say so with"
            yield _problem(advice, columns={key: address(header, column)})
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
    absent = [task.names[index] for index in unmatched if index not in likely]
    if absent and not required:
        yield _problem(
            "If it was not measured at all, give it no column with",
            columns=dict.fromkeys(absent, ""),
        )


def _problem(message: str, **options: object) -> Problem:
    return Problem(("body",), message, "unmatched_columns", options)
