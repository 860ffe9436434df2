"""Open an ONNX graph, if it can reach nothing outside itself."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from medpredict.errors import InputError, quoted
from medpredict.extras import require_extra

_STANDARD_DOMAINS = "", "ai.onnx", "ai.onnx.ml"


class Graph(NamedTuple):
    session: Any  # of ONNX Runtime
    classes: list[str]  # a classifier's, in the order of its probabilities, if it names them
    words: set[str]  # all the text that it holds, such as the levels of its categories


def open_graph(content: bytes) -> Graph:
    require_extra("onnx", "An ONNX model")
    import onnx
    import onnxruntime

    try:
        model = onnx.load_model_from_string(content)
    except Exception:
        raise InputError("onnx: it is not an ONNX file, or it is damaged.") from None
    classes, words = list[str](), set[str]()
    for part in _parts(model):
        if isinstance(part, onnx.TensorProto):
            if part.external_data or part.data_location:
                raise InputError("onnx: its weights are in another file. Save it as one file.")
            words.update(map(_text, part.string_data))
        elif isinstance(part, onnx.NodeProto):
            if part.domain not in _STANDARD_DOMAINS or part.op_type == "Loop":
                raise InputError(
                    f"onnx: it uses {quoted(part.op_type)}. Only the standard operators are run, "
                    "and not Loop, which need never end."
                )
        elif isinstance(part, onnx.AttributeProto):
            words.update(map(_text, part.strings))
            if part.name.startswith("classlabels_"):
                classes = [*map(_text, part.strings), *map(str, part.ints)]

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


def _parts(message: Any) -> Iterator[Any]:
    """Every message inside this one, in subgraphs and functions too."""
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield part
                yield from _parts(part)


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace")
