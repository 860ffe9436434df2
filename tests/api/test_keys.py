"""API keys."""

import pytest

from scripts.launch import medpredict
from tests.helpers import PATIENT

ONE = "/predict/diabetes"


@pytest.mark.parametrize("setting", ["api_keys", "api_key"])
def test_api_keys(setting):
    with medpredict(**{setting: "first, second"}) as server:
        client = server.client
        document = client.get("/openapi.json").json()
        for path, operations in document["paths"].items():
            [(method, operation)] = operations.items()
            needs_key = not path.endswith(("/health", "/ready", "/live"))
            assert (
                (client.request(method, path).status_code == 401)
                == needs_key
                == ("security" in operation)
            )
        assert all(client.get(path).is_success for path in ("/", "/docs", "/static/page.js"))
        for header, value, status in [
            ("Authorization", "Bearer first", 200),
            ("X-API-Key", "second", 200),
            ("Authorization", "Basic first", 401),
            ("X-API-Key", "firs", 401),
            ("X-API-Key", "", 401),
            ("X-API-Key", b"\xff", 401),
        ]:
            assert client.post(ONE, json=PATIENT, headers={header: value}).status_code == status
        assert "second" not in server.log
