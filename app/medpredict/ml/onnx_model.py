"""An imported model that ONNX Runtime runs.

The graph comes from outside, so nothing is assumed about it. It may fail on some rows, take a fixed
batch of one, or let the rows of a batch affect each other. It therefore runs one row at a time
until `probed` has shown that batches give the same results.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from medpredict.errors import InputError, quoted, require_extra
from medpredict.ml.arrays import Floats, Ints, blocks, level_values, map_blocks
from medpredict.ml.equation import SMALLEST_RISK, as_numbers
from medpredict.ml.estimator import Unit
from medpredict.ml.shapley import permutation_shapley
from medpredict.ml.solvers import logit

DTYPES: dict[str, Any] = {
    "tensor(float)": np.float32,
    "tensor(double)": np.float64,
    "tensor(int64)": np.int64,
    "tensor(int32)": np.int32,
    "tensor(bool)": np.bool_,
    "tensor(string)": object,
}

_STANDARD_DOMAINS = "", "ai.onnx", "ai.onnx.ml"
_ENCODERS = "OneHotEncoder", "LabelEncoder", "CategoryMapper"
_TRUTH = {"0": 0, "false": 0, "no": 0, "1": 1, "true": 1, "yes": 1}
_MOST_ROWS_AT_ONCE = 4096
_BYTES_AT_ONCE = 32 << 20  # of all the values that a graph computes for one batch
ROUNDING = 1e-5  # In single precision, a sum of leaves can pass 0 or 1 by this much.


class Encoder(NamedTuple):
    """A node that looks categories up."""

    operator: str
    input: str
    known: set[str | float]


class Graph(NamedTuple):
    session: Any  # of ONNX Runtime
    words: set[str]  # all the text that it holds, such as the levels of its categories
    encoders: list[Encoder]
    support_vectors: int  # Each needs memory for each row, which no tensor shows.


class _Input(NamedTuple):
    """How to fill one input of the graph."""

    dtype: Any
    shape: tuple[int, ...]
    features: Ints
    level_tables: dict[int, Any]  # for each column that is a category


@dataclass(frozen=True)
class OnnxModel:
    algorithm: ClassVar[str] = "ONNX model"
    explanation_unit: ClassVar[Unit] = "probability"
    missing_value_rule: ClassVar[str] = "The ONNX model decides what a missing value counts as."

    content: bytes
    inputs: list[list[int]]  # the features that each input of the graph takes
    output: str
    column: int  # of the output, which has the risk of the disease
    levels: list[list[str]]  # for each feature; empty for a number
    fills: Floats  # [d], the value in place of a missing one, or NaN
    reference: Floats  # [d], the patient that explanations start from

    rows_at_once = 0  # This is not saved. It is 0 until the model has been `probed`.

    def __reduce__(self) -> tuple[Any, ...]:
        """A session cannot be pickled, so a copy opens its own."""
        values = tuple(getattr(self, each.name) for each in fields(self))
        return OnnxModel, values, {"rows_at_once": self.rows_at_once}

    def probed(self, X: Floats) -> Self:
        """Return the model with the largest batch size that these rows show to be safe.

        A dynamically quantised network, for example, scales a batch by its extremes, so its rows
        affect each other. Each row is run twice: alone, and in a batch.
        """
        if self.rows_at_once:
            return self
        alone = self.predict(X)
        has_risk = ~np.isnan(alone)
        batched = self.with_rows_at_once(self._rows_that_fit(X[has_risk][:2]))
        together = batched.predict(X[has_risk])
        are_independent = np.allclose(together, alone[has_risk], rtol=0, atol=ROUNDING)
        return batched if are_independent else self.with_rows_at_once(1)

    def with_rows_at_once(self, rows: int) -> Self:
        model = replace(self)
        vars(model).update(graph=self.graph, rows_at_once=rows)  # The copy shares the session.
        return model

    def predict(self, X: Floats) -> Floats:
        """The risk, or NaN for a row on which the graph fails, or gives no number from 0 to 1."""
        risk = self.raw_output(X)
        risk[np.abs(risk - 0.5) > 0.5 + ROUNDING] = np.nan
        return np.minimum(np.maximum(risk, 0), 1)

    def log_odds(self, X: Floats) -> Floats:
        return logit(self.predict(X), SMALLEST_RISK)

    def explain(self, X: Floats) -> tuple[float, Floats]:
        return permutation_shapley(self.predict, self.reference, X)

    def feed(self, X: Floats) -> dict[str, np.ndarray]:
        """Convert rows to the graph's inputs."""
        if self._has_fills:
            X = np.where(np.isnan(X), self.fills, X)
        feed = {}
        for name, (dtype, shape, features, tables) in self._inputs.items():
            values = X[:, features].astype(object if dtype is object else np.float64, copy=False)
            for at, table in tables.items():
                values[:, at] = level_values(table, X[:, features[at]])
            feed[name] = values.astype(dtype, order="C").reshape(shape)
        return feed

    def run(self, name: str, X: Floats) -> np.ndarray | None:
        """All columns of one output, for at least one row. It is None if the graph fails."""
        feed = self.feed(X)
        try:
            result: np.ndarray = self.graph.session.run([name], feed)[0].reshape(len(X), -1)
        except Exception:  # Its message can quote a patient's value.
            return None
        return result

    def raw_output(self, X: Floats) -> Floats:
        """The graph's number for each row, or NaN where it fails."""
        values = np.empty(len(X))
        for rows in blocks(len(X), self.rows_at_once):
            values[rows] = self._run_by_halves(X[rows])
        return values

    def trace(self, batches: Sequence[Floats]) -> list[dict[str, Any]]:
        """For each batch, every tensor that the graph takes or computes. A failure gives none."""
        session = open_graph(self.content, shows_all_values=True).session
        names = [each.name for each in session.get_outputs()]
        traces = []
        for feed in map(self.feed, batches):
            try:
                outputs = session.run(names, feed)
                traces.append(feed | dict(zip(names, outputs, strict=True)))
            except Exception:
                traces.append({})
        return traces

    @cached_property
    def graph(self) -> Graph:
        return open_graph(self.content)

    def _run_by_halves(self, X: Floats) -> Floats:
        """Halve a batch that fails, until each row that fails is alone."""
        values = self.run(self.output, X)
        if values is not None:
            return values[:, self.column]
        if len(X) == 1:
            return np.array([np.nan])
        return map_blocks(self._run_by_halves, X, (len(X) + 1) // 2)

    def _rows_that_fit(self, pair: Floats) -> int:
        """Choose a batch size from the memory that the second of these two rows adds."""
        if len(pair) < 2:
            return 1
        one, two = map(_bytes_in, self.trace([pair[:1], pair]))
        if not (one and two):  # such as a graph that takes a fixed batch of one
            return 1
        bytes_per_row = max(two - one, 1) + 8 * self.graph.support_vectors
        return min(max(_BYTES_AT_ONCE // bytes_per_row, 1), _MOST_ROWS_AT_ONCE)

    @cached_property
    def _has_fills(self) -> bool:
        return not np.isnan(self.fills).all()

    @cached_property
    def _inputs(self) -> dict[str, _Input]:
        inputs = {}
        for each, features in zip(self.graph.session.get_inputs(), self.inputs, strict=True):
            dtype, levels = DTYPES[each.type], [self.levels[f] for f in features]
            tables = {at: level_table(words, dtype) for at, words in enumerate(levels) if words}
            shape = (-1,) if len(each.shape) == 1 else (-1, len(features))
            inputs[each.name] = _Input(dtype, shape, np.array(features), tables)
        return inputs


def level_table(levels: Sequence[str], dtype: Any) -> np.ndarray | None:
    """A table for `level_values`, or None if an input of this type cannot take these levels."""
    if dtype is object:
        return np.array([*levels, ""], object)
    if dtype is np.bool_:
        truths = [_TRUTH.get(level.casefold()) for level in levels]
        return None if None in truths else np.array([*truths, np.nan])
    return as_numbers(levels)


def open_graph(content: bytes, shows_all_values: bool = False) -> Graph:
    """Load a graph, unless it could reach outside itself or run for ever."""
    require_extra("onnx", "An ONNX model")
    import onnx
    import onnxruntime

    try:
        model = onnx.load_model_from_string(content)
    except Exception:
        raise InputError("onnx: it is not an ONNX file, or it is damaged.") from None

    # Refuse what is unsafe, and note what the graph holds.
    words, support_vectors = set[str](), 0
    for part in _nested_messages(model):
        if isinstance(part, onnx.TensorProto):
            if part.external_data or part.data_location:
                raise InputError("onnx: its weights are in another file. Save it as one file.")
            words.update(map(_decoded, part.string_data))
        elif isinstance(part, onnx.NodeProto):
            if part.domain not in _STANDARD_DOMAINS or part.op_type == "Loop":
                raise InputError(
                    f"onnx: it uses {quoted(part.op_type)}. Only the standard operators are run, "
                    "and not Loop, which might never end."
                )
        elif isinstance(part, onnx.AttributeProto):
            words.update(map(_decoded, part.strings))
            if part.name == "vectors_per_class":
                support_vectors += sum(part.ints)
            elif part.name == "n_supports":
                support_vectors += part.i
    encoders = [_encoder(node) for node in model.graph.node if node.op_type in _ENCODERS]

    # A classifier's default output is a dict for each row. The matrix behind it is far quicker, so
    # the ZipMap that makes the dicts is replaced with a cast to float, which is type 1.
    for node in model.graph.node:
        for output in model.graph.output:
            if node.op_type == "ZipMap" and output.name in node.output:
                output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, 1, None))
                node.CopyFrom(onnx.helper.make_node("Cast", node.input, node.output, to=1))

    if shows_all_values:  # Make every tensor an output.
        computed = {name for node in model.graph.node for name in node.output if name}
        hidden = computed - {each.name for each in model.graph.output}
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(hidden))

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # The server has its own workers.
    options.log_severity_level = 4  # Its messages can quote a patient's value.
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
        )
    except Exception as error:
        raise InputError(f"onnx: ONNX Runtime cannot load it. {str(error)[:300]}") from None
    return Graph(session, words, encoders, support_vectors)


def _encoder(node: Any) -> Encoder:
    known = set[str | float]()
    for attribute in node.attribute:
        if attribute.name.startswith(("cats_", "keys_")):
            known.update(map(_decoded, attribute.strings), attribute.ints, attribute.floats)
    return Encoder(node.op_type, node.input[0] if node.input else "", known)


def _bytes_in(trace: dict[str, Any]) -> int:
    return sum(value.nbytes for value in trace.values() if isinstance(value, np.ndarray))


def _nested_messages(message: Any) -> Iterator[Any]:
    """Every message inside this one, in subgraphs and functions too."""
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield part
                yield from _nested_messages(part)


def _decoded(raw: bytes) -> str:
    return raw.decode(errors="replace")
