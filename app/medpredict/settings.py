"""Settings of the service, each from the environment variable MEDPREDICT_<NAME>."""

import difflib
import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, Field, PositiveInt, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from medpredict.errors import MedpredictError
from medpredict.tables import MAX_UNPACKED_BYTES

Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="MEDPREDICT_", frozen=True, validate_by_name=True)

    host: str = Field(default="127.0.0.1", min_length=1)  # "" would listen on every address
    port: int = Field(default=8000, ge=0, le=65535)
    workers: PositiveInt = 1
    model_dir: Path | None = None
    # The singular is accepted too, so that this typing error cannot leave the service open.
    api_keys: Annotated[tuple[str, ...] | None, NoDecode] = Field(
        default=None,
        repr=False,
        validation_alias=AliasChoices("medpredict_api_keys", "medpredict_api_key"),
    )
    cors_origins: Annotated[tuple[str, ...], NoDecode] = ()
    access_log: bool = False
    audit_log: Path | None = None
    audit_inputs: bool = False
    audit_timeout: Seconds = 3

    max_single_bytes: PositiveInt = 64 << 10
    max_batch_bytes: PositiveInt = 16 << 20
    max_batch_rows: PositiveInt = 10_000
    max_batch_values: PositiveInt = 1_000_000
    max_file_bytes: PositiveInt = 64 << 20
    max_file_rows: PositiveInt = 250_000
    max_file_values: PositiveInt = 8_000_000
    max_unpacked_bytes: PositiveInt = MAX_UNPACKED_BYTES
    max_explain_rows: PositiveInt = 10_000
    max_reply_bytes: PositiveInt = 256 << 20
    max_big_requests: PositiveInt = 4
    queue_timeout: Seconds = 5
    work_timeout: Seconds = 60
    body_timeout: Seconds = 30
    min_body_rate: PositiveInt = 1024

    max_connections: PositiveInt = 1000
    header_timeout: Seconds = 10
    keep_alive: PositiveInt = 75
    drain_delay: int = Field(default=0, ge=0)
    shutdown_timeout: PositiveInt = 20

    def file_limits(self, is_trial: bool) -> dict[str, Any]:
        """The limits on an upload, as a `Table` takes them.

        A trial is the queue's first, brief attempt at a small request. It runs beside another job,
        so it gets little memory.
        """
        unpacked = self.max_unpacked_bytes
        return {
            "max_rows": self.max_file_rows,
            "max_values": self.max_file_values,
            "max_unpacked_bytes": min(unpacked, 8 << 20) if is_trial else unpacked,
            "is_upload": True,
        }

    @property
    def max_bytes_in_transit(self) -> int:
        """Half of what full queues of the largest bodies would take, but room for one of each."""
        return max(self.max_big_requests, 2) * (self.max_file_bytes + self.max_batch_bytes) // 2

    def batch_rows_for(self, features: int) -> int:
        """The most rows in a batch. Each counts as one value for each feature, measured or not."""
        return min(self.max_batch_rows, max(self.max_batch_values // features, 1))

    @field_validator("api_keys", mode="before")
    @classmethod
    def _split_keys(cls, keys: Any) -> Any:
        if isinstance(keys, str):
            keys = _split_commas(keys)
            if not keys:
                raise ValueError("it is set but empty. Give a key, or unset it to need none")
            if not all(re.fullmatch(r"[!-~]+", key) for key in keys):
                raise ValueError("a key can hold only printable ASCII, without spaces")
        return keys

    @field_validator("cors_origins", mode="before")
    @classmethod
    def _split_origins(cls, origins: Any) -> Any:
        if isinstance(origins, str):
            origins = [origin.rstrip("/").lower() for origin in _split_commas(origins)]
            if not all(re.fullmatch(r"\*|[a-z][\w+.-]*://[^/\s*]+", each) for each in origins):
                raise ValueError("give origins such as https://example.org, with no path")
        return origins


def _split_commas(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def read_settings(**overrides: Any) -> Settings:
    """Read the environment. An error names the variable, never its value."""
    _refuse_misspelt_names()
    try:
        return Settings(**overrides)
    except ValidationError as error:
        first = error.errors()[0]
        field = str(first["loc"][0])
        name = field.upper().removeprefix("MEDPREDICT_")
        reason = first["msg"].removeprefix("Value error, ")
        raise MedpredictError(f"MEDPREDICT_{name}: {reason}.") from None


def _refuse_misspelt_names() -> None:
    """Only names close to a setting's are refused, as Kubernetes sets others with our prefix."""
    known = [name.upper() for name in Settings.model_fields]
    for variable in map(str.upper, os.environ):
        name = variable.removeprefix("MEDPREDICT_")
        if name == variable or name in (*known, "API_KEY"):
            continue
        if near := difflib.get_close_matches(name, known, n=1, cutoff=0.8):
            raise MedpredictError(f"{variable} is unknown. Did you mean MEDPREDICT_{near[0]}?")
