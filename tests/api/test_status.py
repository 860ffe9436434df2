from medpredict import load
from tests.helpers import BREAST, DIABETES


def test_cards_and_status_routes(client):
    assert client.get("/health").json() == {"status": "ok"}
    for entry, task in zip(client.get("/models").json()["models"], (BREAST, DIABETES), strict=True):
        card = client.get(f"/models/{entry['name']}").json()
        assert card == load(task.name).card
        assert card["model_version"] == entry["version"]
        assert card["data"]["simulated"] == (task is DIABETES)
        assert card["threshold"]["sensitivity"] >= task.sensitivity


def test_an_unknown_address_and_a_wrong_method(client):
    assert client.get("/predict/heart").json()["detail"][0]["type"] == "not_found"
    reply = client.get("/predict/diabetes")
    assert (reply.status_code, reply.headers["Allow"]) == (405, "POST")
