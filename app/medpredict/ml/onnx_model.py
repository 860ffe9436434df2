"""A model that was fitted elsewhere, and is run by ONNX Runtime."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from medpredict.errors import InputError, quoted, require_extra
from medpredict.ml.arrays import Floats, blocks, level_values
from medpredict.ml.equation import SMALLEST_RISK, as_numbers
from medpredict.ml.estimator import Unit, permutation_shapley
from medpredict.ml.solvers import logit

DTYPES: dict[str, Any] = {
    "tensor(float)": np.float32,
    "tensor(double)": np.float64,
    "tensor(int64)": np.int64,
    "tensor(int32)": np.int32,
    "tensor(string)": object,
}

_STANDARD_DOMAINS = "", "ai.onnx", "ai.onnx.ml"
_ROWS_AT_ONCE = 4096
_ROUNDING = 1e-5  # of single precision, by which a sum of leaves can pass 0 or 1


class Graph(NamedTuple):
    session: Any  # of ONNX Runtime
    classes: list[str]  # a classifier's, in the order of its probabilities, if it names them
    words: set[str]  # all the text that it holds, such as the levels of its categories


@dataclass(frozen=True)
class OnnxModel:
    algorithm: ClassVar[str] = "ONNX model"
    explanation_unit: ClassVar[Unit] = "probability"
    gap_rule: ClassVar[str] = "The ONNX model decides what a missing value counts as."

    content: bytes
    inputs: list[list[int]]  # the features that each input of the graph takes
    output: str
    column: int  # of the output, which has the risk of the disease
    levels: list[list[str]]  # for each feature; empty for a number
    fills: Floats  # [d], the value in place of a missing one, or NaN
    reference: Floats  # [d], the patient that explanations start from

    def __reduce__(self) -> tuple[Any, ...]:
        """A session cannot be pickled, so a copy opens its own."""
        return OnnxModel, tuple(getattr(self, each.name) for each in fields(self))

    def predict(self, X: Floats) -> Floats:
        risk = self._risk(X)
        if np.isnan(risk).any():
            raise InputError("The ONNX model gives no probability for these values.", "no_risk")
        return risk

    def log_odds(self, X: Floats) -> Floats:
        return logit(self.predict(X), SMALLEST_RISK)

    def explain(self, X: Floats) -> tuple[float, Floats]:
        return permutation_shapley(self._risk, self.reference, X)

    def feed(self, X: Floats) -> dict[str, np.ndarray]:
        """The rows as the graph's inputs take them."""
        if self._has_fills:
            X = np.where(np.isnan(X), self.fills, X)
        feed = {}
        for input_name, dtype, shape, features, tables in self._feeds:
            values = X[:, features].astype(object if dtype is object else np.float64, copy=False)
            for at, table in tables.items():
                values[:, at] = level_values(table, X[:, features[at]])
            feed[input_name] = values.astype(dtype, order="C").reshape(shape)
        return feed

    def outputs(self, name: str, X: Floats) -> Floats:
        """All columns of one output, for at least one row."""
        feed = self.feed(X)
        try:
            result: Floats = self.graph.session.run([name], feed)[0].reshape(len(X), -1)
        except Exception:  # Its message can quote a patient's value.
            raise InputError("The ONNX model fails on these values.", "no_risk") from None
        return result

    @cached_property
    def graph(self) -> Graph:
        return open_graph(self.content)

    def _risk(self, X: Floats) -> Floats:
        risk = np.empty(len(X))
        for rows in blocks(len(X), _ROWS_AT_ONCE):
            risk[rows] = self.outputs(self.output, X[rows])[:, self.column]
        risk[np.abs(risk - 0.5) > 0.5 + _ROUNDING] = np.nan
        return np.minimum(np.maximum(risk, 0), 1)

    @cached_property
    def _has_fills(self) -> bool:
        return not np.isnan(self.fills).all()

    @cached_property
    def _feeds(self) -> list[tuple[Any, ...]]:
        """Each input's name, type, shape and features, and what their levels are sent as."""
        feeds = []
        for each, features in zip(self.graph.session.get_inputs(), self.inputs, strict=True):
            dtype, levels = DTYPES[each.type], [self.levels[feature] for feature in features]
            tables = {
                at: np.array([*words, ""], object) if dtype is object else as_numbers(words)
                for at, words in enumerate(levels)
                if words
            }
            shape = (-1,) if len(each.shape) == 1 else (-1, len(features))
            feeds.append((each.name, dtype, shape, np.array(features), tables))
        return feeds


def open_graph(content: bytes) -> Graph:
    """Load a graph, unless it could reach outside itself or run for ever."""
    require_extra("onnx", "An ONNX model")
    import onnx
    import onnxruntime

    try:
        model = onnx.load_model_from_string(content)
    except Exception:
        raise InputError("onnx: it is not an ONNX file, or it is damaged.") from None
    classes, words = list[str](), set[str]()
    for part in _nested_messages(model):
        if isinstance(part, onnx.TensorProto):
            if part.external_data or part.data_location:
                raise InputError("onnx: its weights are in another file. Save it as one file.")
            words.update(map(_decoded, part.string_data))
        elif isinstance(part, onnx.NodeProto):
            if part.domain not in _STANDARD_DOMAINS or part.op_type == "Loop":
                raise InputError(
                    f"onnx: it uses {quoted(part.op_type)}. Only the standard operators are run, "
                    "and not Loop, which need never end."
                )
        elif isinstance(part, onnx.AttributeProto):
            words.update(map(_decoded, part.strings))
            if part.name.startswith("classlabels_"):
                classes = [*map(_decoded, part.strings), *map(str, part.ints)]

    # A classifier's default output is a dict for each row. The matrix behind it is far quicker.
    for node in (node for node in model.graph.node if node.op_type == "ZipMap"):
        for output in (each for each in model.graph.output if each.name in node.output):
            output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, 1, None))
            node.CopyFrom(onnx.helper.make_node("Cast", node.input, node.output, to=1))

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # The server has its own workers.
    options.log_severity_level = 4  # Its messages can quote a patient's value.
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
        )
    except Exception as error:
        raise InputError(f"onnx: ONNX Runtime cannot load it. {str(error)[:300]}") from None
    return Graph(session, classes, words)


def _nested_messages(message: Any) -> Iterator[Any]:
    """Every message inside this one, in subgraphs and functions too."""
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield part
                yield from _nested_messages(part)


def _decoded(raw: bytes) -> str:
    return raw.decode(errors="replace")
