"""Score on a running service. Only the features are sent, and the ids if the user asks."""

import ipaddress
import re
import socket
import time
from collections.abc import Sequence
from typing import Any
from urllib.request import getproxies, proxy_bypass

import httpx
import numpy as np
import orjson

from medpredict.errors import InputError, MedpredictError
from medpredict.ml.arrays import Floats
from medpredict.model.card import reference_after
from medpredict.model.profile import Profile
from medpredict.model.results import Explanation, Flagger, Predictions
from medpredict.model.shifts import Histogram
from medpredict.tables.reading import Block
from medpredict.task.definition import Task

_ATTEMPTS = 6
_WORTH_RETRYING = (408, 429, 502, 503, 504)
_LONGEST_WAIT = 30  # seconds, whatever the service asks for
_REPLACED = "The service's model was replaced in the middle of the file: score it again."

Json = dict[str, Any]


class RemoteModel:
    """A model on a running service, with the parts of `Predictor` that scoring uses."""

    def __init__(self, url: str, api_key: str | None, name: str) -> None:
        self._url = _parse_url(url)
        without_secrets = self._url.copy_with(userinfo=b"", query=None, fragment=None)
        self._shown_url = str(without_secrets).rstrip("/")
        self._client = _client(self._url, api_key)
        self._has_answered = False
        self._batch_size = 5000  # rows in a request; halved each time that the service answers 413

        card = self._json(self._request("GET", f"/models/{name}"))
        definition = self._json(self._request("GET", f"/models/{name}/task"))
        try:
            self.task = Task.from_dict(definition)
            self._version, self._threshold = card["model_version"], card["threshold"]["value"]
            self.profile = _profile_of(card)
        except (LookupError, TypeError, AttributeError):
            raise self._not_ours(200) from None
        self._flagger = Flagger(self.task, self.profile.ranges)

    def close(self) -> None:
        self._client.close()

    def predict_block(
        self, block: Block, explain: bool, threshold: float | None, ids: Sequence[str] = ()
    ) -> Predictions:
        """Score the block's good rows. Any on which the model fails become bad rows of `block`."""
        query: Json = {"explain": explain, "partial": True}
        if threshold is not None:
            query["threshold"] = threshold
        answers: list[Json] = []
        while len(answers) < len(block.X):
            part = slice(len(answers), len(answers) + self._batch_size)
            answers += self._answers(block.X[part], ids[part], query)
        # Only the service can tell on which rows an ONNX model fails.
        errors = {at: answer["error"] for at, answer in enumerate(answers) if "error" in answer}
        block.refuse(errors)
        answers = [answer for answer in answers if "error" not in answer]
        risks = [answer["probability"] for answer in answers]
        is_positive = [answer["prediction"] == self.task.labels[1] for answer in answers]
        return Predictions(
            self.task,
            block.X,
            self._version,
            self._threshold if threshold is None else threshold,
            np.array(risks, np.float64),
            np.array(is_positive, np.bool_),
            self._flagger.flag(block.X),
            self._flagger,
            self._explanation(answers) if explain else None,
        )

    def _explanation(self, answers: list[Json]) -> Explanation:
        names = self.task.names
        parts = [answer["explanation"] for answer in answers]
        units, bases, values, notes = [], [], [], {}
        for row, part in enumerate(parts):
            units.append(part["unit"])
            bases.append(part["base"])
            values.append([part["contributions"][name] for name in names])
            if "note" in part:
                notes[row] = part["note"]
        contributions = np.array(values).reshape(-1, len(names))
        reference = parts[0].get("reference") if parts else None
        return Explanation(names, units, np.array(bases), contributions, notes, reference)

    def _answers(self, X: Floats, ids: Sequence[str], query: Json) -> list[Json]:
        """The answers for these rows, or none if they must be sent in smaller batches."""
        instances = self._instances(X, ids)
        body = orjson.dumps({"instances": instances}, option=orjson.OPT_SERIALIZE_NUMPY)
        path = f"/predict/{self.task.name}/batch"
        response = self._request("POST", path, content=body, params=query)
        if response.status_code == 413 and len(X) > 1:
            self._batch_size = len(X) // 2
            return []
        reply = self._json(response)
        if "predictions" not in reply or len(reply["predictions"]) != len(X):
            raise self._not_ours(response.status_code)
        if reply.get("model_version") != self._version:
            raise MedpredictError(_REPLACED)
        answers: list[Json] = reply["predictions"]
        return answers

    def _instances(self, X: Floats, ids: Sequence[str]) -> Floats | list[Json]:
        if ids:
            return [self.task.decode(row) | {"id": id} for row, id in zip(X, ids, strict=True)]
        if self.task.has_categories:  # The service takes their levels by name.
            return list(map(self.task.decode, X))
        return np.ascontiguousarray(X)

    def _json(self, response: httpx.Response) -> Json:
        if response.status_code == 401:
            raise InputError(
                "The service wants a valid API key. Set MEDPREDICT_API_KEY, or pass", api_key="KEY"
            )
        try:
            reply = dict(orjson.loads(response.content))
            reason = reply["detail"][0]["msg"] if response.is_error else None
        except (ValueError, LookupError, TypeError):
            raise self._not_ours(response.status_code) from None
        if response.status_code == 404:
            raise MedpredictError(f"{self._shown_url} has no such model: /models lists them.")
        if reason:
            raise MedpredictError(f"The service answered {response.status_code}: {reason}")
        return reply

    def _not_ours(self, status: int) -> MedpredictError:
        return MedpredictError(f"{self._shown_url} answered {status}, and not as medpredict does.")

    def _request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Send it, retrying with exponential backoff. Each request here is safe to repeat."""
        url = self._url.copy_with(path=self._url.path.rstrip("/") + path)
        attempt = 0
        while True:
            attempt += 1
            wait = 0.25 * 2**attempt
            try:
                response = self._client.request(method, url, **options)
            except httpx.HTTPError as error:
                # If the service has never answered, the address is probably wrong: do not retry.
                is_hopeless = isinstance(error, httpx.ConnectError) and not self._has_answered
                if is_hopeless or attempt == _ATTEMPTS:
                    raise MedpredictError(f"Cannot reach {self._shown_url}: {error}") from None
            else:
                self._has_answered = True
                if response.status_code not in _WORTH_RETRYING or attempt == _ATTEMPTS:
                    return response
                asked = response.headers.get("Retry-After", "")
                if asked.isdecimal():
                    wait = min(int(asked) * attempt, _LONGEST_WAIT)
            time.sleep(wait)


def _profile_of(card: Json) -> Profile:
    """The training data's ranges and histograms, as a model card gives them."""
    ranges, histograms = [], []
    for feature in card["features"]:
        ranges.append(feature.get("training_range", feature["accepted_range"]) or [np.nan, np.nan])
        if bins := feature.get("distribution"):
            histograms.append(Histogram(np.append(bins["edges"], np.inf), np.array(bins["counts"])))
    return Profile(
        np.array(ranges, np.float64),
        histograms,
        filters=[],
        reference=reference_after(card.get("lineage", []), is_built="origin" in card),
    )


def _parse_url(text: str) -> httpx.URL:
    """No message repeats the text, which may hold a password."""
    try:
        url = httpx.URL(_with_scheme(text))
    except httpx.InvalidURL:
        url = httpx.URL()
    has_misplaced_password = "@" in url.path + url.fragment or b"@" in url.query
    if url.scheme not in ("http", "https") or not url.host or has_misplaced_password:
        raise MedpredictError("The URL is not valid. It should be like http://127.0.0.1:8000.")
    return url


def _client(url: httpx.URL, api_key: str | None) -> httpx.Client:
    key = (api_key or "").strip()
    if not re.fullmatch(r"[!-~]*", key):
        raise MedpredictError("An API key can hold only printable ASCII, without spaces.")
    headers = {"Content-Type": "application/json"}
    if key:
        headers["X-API-Key"] = key
    try:
        transport = httpx.HTTPTransport(proxy=_proxy_for(url))
    except (ImportError, ValueError, httpx.InvalidURL):
        raise MedpredictError(
            "The proxy that the environment names cannot be used: it must be an HTTP proxy. "
            "To go without it, add the service's host to no_proxy."
        ) from None
    return httpx.Client(transport=transport, headers=headers, timeout=120)


def _proxy_for(url: httpx.URL) -> str | None:
    """The environment's proxy, unless the service is on this machine or no_proxy lists it."""
    if _is_this_machine(url.host) or proxy_bypass(url.netloc.decode()) or proxy_bypass(url.host):
        return None
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return proxy and _with_scheme(proxy)


def _with_scheme(address: str) -> str:
    return address if "://" in address else f"http://{address}"


def _is_this_machine(host: str) -> bool:
    if host.rstrip(".").rpartition(".")[2] == "localhost":
        return True
    try:  # this parses a numeric address in any form, such as 127.1, and makes no DNS query
        found = socket.getaddrinfo(host, None, flags=socket.AI_NUMERICHOST)[0][4][0]
    except (OSError, UnicodeError):
        return False
    address = ipaddress.ip_address(found)
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified
