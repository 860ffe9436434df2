"""The optional dependencies, which the plain install leaves out."""

from importlib.util import find_spec

from medpredict.errors import InputError

_MODULES = {"onnx": "onnxruntime", "parquet": "pyarrow", "stats": "pyreadstat"}


def require_extra(extra: str, purpose: str) -> None:
    """Say what to install if the extra is absent. `purpose` is like "Reading Parquet"."""
    if find_spec(_MODULES[extra]) is None:
        raise InputError(
            f"{purpose} needs {_MODULES[extra]}. In a checkout of medpredict, install it with: "
            f'pip install ".[{extra}]"',
            "missing_extra",
        )
