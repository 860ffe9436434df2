"""Which rows of a cohort are taken for the same patient."""

import pytest

from medpredict.cohort.rows import read_cohort
from tests.evaluation.cohorts import TASK, cohort


def test_spaces_around_an_id_do_not_count_and_a_missing_id_matches_no_other():
    rows = cohort(7).assign(patient_id=["b", "", " b ", "NA", "a", "NA", ""])
    rows["outcome"] = [0, 1, 0, 1, 0, 1, 0]
    assert read_cohort(TASK, rows).patients.tolist() == [0, 1, 0, 2, 3, 4, 5]


def test_a_bad_row_has_no_effect_on_the_numbers_of_the_patients():
    rows = cohort(5).assign(patient_id=list("abcab"), outcome=["", "0", "1", "0", "1"])
    assert read_cohort(TASK, rows).patients.tolist() == [0, 1, 2, 0]


@pytest.mark.parametrize(
    ("sizes", "chosen"),
    [
        ({"visit_id": 200, "person_id": 50}, "person_id"),
        ({"id": 40, "patient_id": 100}, "patient_id"),
        ({"patient": 2}, None),
    ],
)
def test_the_patients_column_is_chosen_by_its_header_and_its_number_of_values(sizes, chosen):
    ids = {name: [f"x{row % size}" for row in range(200)] for name, size in sizes.items()}
    assert read_cohort(TASK, cohort(200).assign(**ids)).patient_column == chosen
