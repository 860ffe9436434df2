"""The page, when the service or something in front of it misbehaves."""

import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from medpredict import load, recalibrate, save
from medpredict.bundled.simulate import simulate_csv
from medpredict.model import promotion
from scripts.launch import medpredict
from tests.clients.nginx import behind_nginx
from tests.helpers import LINE, eventually
from tests.web.steps import faults, look_again, press, upload, visit

PREDICT = "**/models/diabetes/read?*"


@pytest.mark.parametrize(
    ("status", "words"), [(200, "such as a proxy"), (502, "status 502"), (413, "too large")]
)
def test_a_proxys_html(page, server, status, words):
    visit(page, server.url, "diabetes")
    page.route(
        "**/{read,file}?*", lambda route: route.fulfill(status=status, body="<html>No</html>")
    )
    press(page, "Higher risk")
    upload(page, LINE)
    for part in ("#result", "#file-result"):
        expect(page.locator(part)).to_contain_text(words)


def test_a_reply_that_hangs(page, server):
    page.clock.install()
    visit(page, server.url, "diabetes")
    page.route(PREDICT, lambda route: None)
    with page.expect_request(PREDICT):
        press(page, "Higher risk")
    page.wait_for_timeout(200)
    page.clock.run_for(16_000)
    expect(page.locator("#result")).to_contain_text("no answer for 15 seconds")


def test_a_reply_that_is_cut(page, server):
    def answer_in_part():
        with listener.accept()[0] as peer:
            peer.recv(10_000)
            peer.sendall(b'HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n{"model": "diab')

    visit(page, server.url, "diabetes")
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(10)
        cut = pool.submit(answer_in_part)
        page.route(
            PREDICT,
            lambda route: route.continue_(url=f"http://127.0.0.1:{listener.getsockname()[1]}"),
        )
        press(page, "Higher risk")
        expect(page.locator("#result")).to_contain_text("cut off")
        cut.result()


def test_a_switch_that_fails_goes_back_and_can_be_tried_again(page, server):
    visit(page, server.url, "breast-cancer")
    page.route("**/models/diabetes/form?*", lambda route: route.abort())
    page.get_by_text("Diabetes", exact=True).click()
    expect(page.locator("#page-error")).to_contain_text("cannot be reached")
    expect(page.get_by_label("Breast cancer")).to_be_checked()
    page.unroute_all()
    press(page, "Try again")
    expect(page.get_by_label("Diabetes", exact=True)).to_be_checked()
    expect(page.locator("#field-age")).to_be_visible()


def test_a_model_that_is_replaced_while_the_page_is_open(page, model_dir):
    new = recalibrate("diabetes", simulate_csv(1000, seed=1, prevalence=0.1))
    with medpredict(model_dir=model_dir) as server:
        visit(page, server.url, "diabetes")
        press(page, "Higher risk")
        expect(page.locator("#probability")).to_be_visible()
        save(new, model_dir / "diabetes.joblib")
        eventually(lambda: new.version in server.client.get("/models").text)
        press(page, "Predict")
        expect(page.locator("#notice")).to_contain_text("has a new version")
        press(page, "Predict")
        risk = new.predict(new.card["examples"]["Higher risk"]).probability[0]
        expect(page.locator("#probability")).to_have_text(f"{risk:.1%}")
        expect(page.locator("#card")).to_contain_text(f"version {new.version}")
        expect(page.locator("#card")).to_contain_text(
            f"Recalibrated from version {load('diabetes').version}"
        )
        expect(page.locator("#drift")).to_contain_text("Too few rows")


def test_keys_behind_a_path_prefix(page, tmp_path):
    with medpredict(api_keys="secret") as server, behind_nginx(server, tmp_path) as proxy:
        page.goto(f"{proxy.url}/risk/#diabetes")
        expect(page.locator("#key")).to_be_focused()
        page.keyboard.press("Escape")
        press(page, "Try again")
        for key, complaint in (("two words", "no spaces"), ("wrong", "did not accept")):
            page.locator("#key").fill(key)
            page.keyboard.press("Enter")
            expect(page.locator("#key-error")).to_contain_text(complaint)
        assert faults(page) == []
        page.locator("#key").fill("secret")
        page.keyboard.press("Enter")
        press(page, "Higher risk")
        expect(page.locator("#probability")).to_be_visible()
        upload(page, LINE)
        expect(page.locator(".tiles")).to_contain_text("1 scored")
        page.goto(f"{proxy.url}/risk/docs")
        expect(page.get_by_role("button", name="Authorize", exact=True)).to_be_visible()


def test_it_follows_a_corrected_a_changed_and_a_removed_model(page, model_dir):
    model, file = load("diabetes"), model_dir / "diabetes.joblib"
    with medpredict(model_dir=model_dir) as server:

        def replace_with(new, sign):
            save(new, file)
            eventually(lambda: sign in server.client.get("/models/diabetes").text)
            look_again(page)

        visit(page, server.url, "diabetes")
        press(page, "Higher risk")
        page.locator("#unit-glucose").select_option("mmol/L")
        replace_with(
            replace(model, history=model.history | {"purpose": "Corrected."}), "Corrected."
        )
        expect(page.locator("#purpose")).to_contain_text("Corrected.")

        fewer_units = replace(model, task=model.task.with_feature("glucose", other_units={}))
        replace_with(fewer_units, fewer_units.version)
        expect(page.locator("#notice")).to_contain_text("has a new version")
        expect(page.locator("#field-glucose")).to_have_value("")
        expect(page.locator("#field-age")).to_have_value("45")

        file.unlink()
        eventually(lambda: "diabetes" not in server.client.get("/models").text)
        look_again(page)
        expect(page.locator("#notice")).to_contain_text("has no model “Diabetes” now")


def test_the_end_of_an_outage_and_a_slow_switch(page, server):
    visit(page, server.url, "diabetes")
    page.route("**/models**", lambda route: route.abort())
    page.route("**/models/**", lambda route: route.abort())
    press(page, "Higher risk")
    expect(page.locator("#result")).to_contain_text("cannot be reached")
    page.unroute_all()
    look_again(page)
    expect(page.locator("#result")).to_contain_text("Fill in the measurements")

    page.route("**/models/breast-cancer/form?*", lambda route: None)
    page.get_by_text("Breast cancer", exact=True).click()
    expect(page.locator("#notice")).to_contain_text("Loading")
    expect(page.get_by_label("Diabetes", exact=True)).to_be_checked()


def test_the_card_says_that_a_shadow_is_on_trial(page, model_dir):
    shadow = replace(load("diabetes"), threshold=0.5)
    promotion.save_shadows([shadow], model_dir)
    with medpredict(model_dir=model_dir) as server:
        visit(page, server.url, "diabetes")
        expect(page.locator("#shadow")).to_contain_text(f"Version {shadow.version} is on trial")


def test_an_idle_page_shows_an_outage_and_a_click_made_offline_is_not_replayed(page, server):
    visit(page, server.url, "diabetes")
    page.route("**/models", lambda route: route.fulfill(status=401))
    look_again(page)
    expect(page.locator("#page-error")).to_contain_text("the key has changed")
    page.route("**/models", lambda route: route.abort())
    page.get_by_text("Breast cancer", exact=True).click()
    expect(page.locator("#page-error")).to_contain_text("cannot be reached")
    page.locator("#card").scroll_into_view_if_needed()
    expect(page.locator("#page-error")).to_be_in_viewport()
    page.unroute_all()
    look_again(page)
    expect(page.locator("#page-error")).to_be_empty()
    expect(page.get_by_label("Diabetes", exact=True)).to_be_checked()


def test_a_new_version_ends_a_files_result_and_a_new_unit_is_asked_about(page, model_dir):
    model = load("diabetes")
    new = replace(model, task=model.task.with_feature("insulin", unit="pmol/L", other_units={}))
    with medpredict(model_dir=model_dir) as server:
        visit(page, server.url, "diabetes")
        upload(page, LINE)
        expect(page.locator("#file-result")).to_contain_text(model.version)
        save(new, model_dir / "diabetes.joblib")
        eventually(lambda: new.version in server.client.get("/models").text)
        press(page, "Apply")  # The page has not noticed yet.
        press(page, "Read it again")
        expect(page.locator("#reading")).to_contain_text("other measurements or units")
        expect(page.locator(".tiles")).to_have_count(0)
        press(page, "Apply")
        expect(page.locator("#file-result")).to_contain_text(f"scored by version {new.version}")
        press(page, "Dismiss")
        expect(page.locator("#notice")).to_be_empty()
