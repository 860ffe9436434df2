"""The main jobs in Firefox, which Selenium drives."""

import base64
import io

import pytest
from pypdf import PdfReader
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

from medpredict import load
from medpredict.bundled.simulate import simulate_csv
from tests.helpers import program


@pytest.fixture
def firefox():
    options = webdriver.FirefoxOptions()
    options.add_argument("--headless")
    service = webdriver.FirefoxService(program("geckodriver"))
    with webdriver.Firefox(options, service) as driver:
        driver.implicitly_wait(30)
        yield driver


def test_predict_go_back_validate_and_print(firefox, server, tmp_path):
    def find(selector):
        return firefox.find_element("css selector", selector)

    def printed():
        pdf = PdfReader(io.BytesIO(base64.b64decode(firefox.print_page())))
        return "".join("".join(page.extract_text().split()) for page in pdf.pages)

    firefox.get(f"{server.url}/#diabetes")
    find("#examples button").click()
    model = load("diabetes")
    risk = model.predict(next(iter(model.examples.values()))).probability[0]
    assert find("#probability").text == f"{risk:.1%}"

    find("#models label:has([value=breast-cancer])").click()
    find("#field-mean_radius")
    firefox.back()
    assert find("#field-glucose").get_property("value") == "155"

    (tmp_path / "rows.csv").write_bytes(simulate_csv(1500, seed=1, prevalence=0.05))
    find("#file").send_keys(str(tmp_path / "rows.csv"))
    verdict = find("#verdict").shadow_root.find_element("css selector", ".verdict")
    WebDriverWait(firefox, 10).until(lambda _: "overstates the risk" in verdict.text)
    assert verdict.value_of_css_property("border-left-width") == "6px"
    assert "Madebymedpredict" in printed()  # the report's last words
