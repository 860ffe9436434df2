"""Objects as plain data, and a reader of pickles that hold nothing else."""

import hashlib
import json
import pickle
import pickletools
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from medpredict.errors import ModelFileError
from medpredict.ml.algorithms import ESTIMATORS
from medpredict.ml.trees import Trees
from medpredict.model.profile import Profile, RowFilter
from medpredict.model.shifts import Histogram

# The names of these classes' fields are part of the file format.
_KINDS: dict[str, Any] = dict(ESTIMATORS)
_KINDS |= {"trees": Trees, "profile": Profile, "histogram": Histogram, "row_filter": RowFilter}
_KIND_OF = {cls: kind for kind, cls in _KINDS.items()}

# Dicts, lists, text, bytes and numbers. No opcode here imports, calls or builds an object.
_DATA_OPCODES = frozenset(
    """
    PROTO FRAME STOP MARK MEMOIZE BINGET LONG_BINGET EMPTY_DICT SETITEM SETITEMS EMPTY_LIST APPEND
    APPENDS SHORT_BINUNICODE BINUNICODE SHORT_BINBYTES BINBYTES BININT BININT1 BININT2 LONG1
    BINFLOAT NONE NEWTRUE NEWFALSE
    """.split()  # noqa: SIM905
)
_MAX_PARTS = 500_000  # a pickle can repeat a list by reference until it never ends


def flatten(value: object) -> Any:
    if is_dataclass(value):
        parts = {field.name: flatten(getattr(value, field.name)) for field in fields(value)}
        return {"kind": _KIND_OF[type(value)], **parts}
    if isinstance(value, np.ndarray):
        return {"dtype": value.dtype.str, "shape": list(value.shape), "bytes": value.tobytes()}
    return list(map(flatten, value)) if isinstance(value, list) else value


def simplified(value: Any) -> Any:
    """With lists for tuples, and Python's numbers for NumPy's."""
    if isinstance(value, dict):
        return {simplified(key): simplified(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(simplified, value))
    return value.item() if isinstance(value, np.generic) else value


def rebuild(value: Any) -> Any:
    """The inverse of `flatten`."""
    if isinstance(value, list):
        return list(map(rebuild, value))
    if not isinstance(value, dict):
        return value
    if "dtype" in value:
        return np.frombuffer(value["bytes"], value["dtype"]).reshape(value["shape"])
    parts = {name: rebuild(part) for name, part in value.items() if name != "kind"}
    return _KINDS[value["kind"]](**parts)


def unpickle(raw: bytes) -> Any:
    for opcode, _, _ in pickletools.genops(raw):
        if opcode.name not in _DATA_OPCODES:
            raise ModelFileError("it holds more than plain data, and loading it could run code")
    return pickle.loads(raw)


def checksum(data: object) -> str:
    digest = hashlib.sha256()
    encoder = json.JSONEncoder(sort_keys=True, default=lambda b: hashlib.sha256(b).hexdigest())
    for count, text in enumerate(encoder.iterencode(data)):
        if count > _MAX_PARTS:
            raise ModelFileError("it has far more parts than a model has")
        digest.update(text.encode())
    return digest.hexdigest()
