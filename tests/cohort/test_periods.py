"""Subgroups by the period of a date."""

import pandas as pd
import pytest

from medpredict import InputError, evaluate
from tests.evaluation.cohorts import MODEL, cohort


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d %H:%M", "%d/%m/%Y", "%m/%d/%Y", "%d%b%Y", "%Y%m%d", "%B %d, %Y", None]
)
def test_dates_in_any_clear_form_give_the_same_quarters(form):
    days = pd.Series(pd.date_range("2026-01-01", periods=365).repeat(2))
    result = evaluate(
        MODEL, cohort(730).assign(seen=days.dt.strftime(form) if form else days), by="seen:quarter"
    )
    sizes = {group["group"]: group["rows"] for group in result["subgroups"]}
    assert sizes == {"2026-Q1": 180, "2026-Q2": 182, "2026-Q3": 184, "2026-Q4": 184}


@pytest.mark.parametrize(
    ("day", "message"), [("01/02/2026", "ambiguous"), ("46023", "cannot be read as a date")]
)
def test_an_unclear_date_gets_a_message(day, message):
    with pytest.raises(InputError, match=message):
        evaluate(MODEL, cohort(200).assign(seen=day), by="seen:month")
