"""An external validation: risks meet their outcomes, and the result is judged and reported."""
