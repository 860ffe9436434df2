"""An external validation: a model meets a cohort, and the result is judged and reported."""
