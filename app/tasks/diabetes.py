"""Onset of diabetes within five years, from the eight measurements of the Pima study."""

from app.ml.forest import ForestRecipe
from app.tasks.feature import Feature
from app.tasks.task import DATA, BundledData, Diagnostic, Task

_YEARS = "years", "year", "yrs", "yr", "y", "in years"
_FEATURES = (
    Feature(
        "pregnancies",
        "Pregnancies",
        "Number of pregnancies",
        0,
        30,
        units=("", "count", "n", "no", "number"),
        spellings=(
            "pregnant", "preg", "npreg", "num_preg", "times pregnant", "number of times pregnant",
            "number of pregnancies",
        ),
        whole=True,
    ),
    Feature(
        "glucose",
        "Glucose",
        "Plasma glucose two hours into an oral glucose tolerance test",
        35,
        1000,
        units=("mg/dL",),
        spellings=(
            "glu", "plas", "plasma glucose", "glucose_conc", "plasma glucose concentration",
            "plasma glucose concentration a 2 hours in an oral glucose tolerance test",
        ),
        optional_in_training=True,
        zero_is_missing=True,
        too_low_hint="A value this low is probably in mmol/L: multiply it by 18.",
    ),
    Feature(
        "blood_pressure",
        "Blood pressure",
        "Diastolic blood pressure",
        20,
        200,
        units=("mm Hg",),
        spellings=(
            "pressure", "pres", "bp", "diastolic", "diastolic_bp", "diastolic blood pressure",
            "blood pressure (diastolic)",
        ),
        optional=True,
        zero_is_missing=True,
    ),
    Feature(
        "skin_thickness",
        "Skin thickness",
        "Triceps skin fold thickness",
        2,
        120,
        units=("mm",),
        spellings=("triceps", "skin", "skin fold", "triceps skin fold thickness"),
        optional=True,
        zero_is_missing=True,
    ),
    Feature(
        "insulin",
        "Insulin",
        "Serum insulin two hours into the test",
        1,
        2000,
        units=("µU/mL", "µIU/mL", "mu U/mL", "mU/L", "mIU/L"),
        spellings=("insu", "serum insulin", "2-hour serum insulin"),
        optional=True,
        zero_is_missing=True,
    ),
    Feature(
        "bmi",
        "BMI",
        "Body mass index",
        10,
        100,
        units=("kg/m²",),
        spellings=(
            "mass", "body mass index", "body mass index (BMI)",
            "body mass index (weight in kg/(height in m)^2)",
        ),
        optional=True,
        zero_is_missing=True,
    ),
    Feature(
        "diabetes_pedigree_function",
        "Diabetes pedigree function",
        "Score for diabetes in the family",
        0,
        5,
        spellings=("pedigree", "pedi", "ped", "dpf", "diabetes pedigree", "pedigree function"),
    ),
    Feature("age", "Age", "Age at the examination", 10, 120, units=_YEARS),
)  # fmt: skip

TASK = Task(
    name="diabetes",
    title="Diabetes",
    features=_FEATURES,
    labels=("no_diabetes", "diabetes"),
    label_spellings=(("non-diabetic", "not diabetic", "healthy"), ("diabetic",)),
    one_is_disease=True,
    recipe=ForestRecipe(),
    sensitivity=0.80,
    diagnostic=Diagnostic("glucose", 200),
    examples={
        "Higher risk": (4, 155, 76, 32, None, 34.2, 0.6, 45),
        "Lower risk": (1, 92, 68, 21, 70, 24.6, 0.25, 26),
    },
    bundled=BundledData(
        path=DATA / "diabetes.csv",
        purpose="Estimates the risk that a woman develops diabetes within five years.",
        applies_to=(
            "Women of 21 and over who do not have diabetes and have had an oral glucose tolerance "
            "test, in a high-risk population like the Akimel O'odham women of the Pima study."
        ),
        not_for=(
            "Men, children, fasting glucose values, or other populations without a check on their "
            "own data: about 35% of the study's women developed diabetes, so it will overstate "
            "the risk where the disease is rarer."
        ),
        origin=(
            "Simulated rows, drawn from aggregate statistics of the Pima study. No row is a real "
            "person, and the figures here are measured on simulated rows too."
        ),
        credit="Smith, Everhart, Dickson, Knowler and Johannes (1988); data of the NIDDK.",
        simulated=True,
    ),
)
