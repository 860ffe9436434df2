"""What a draft must ask, because a wrong guess would flip or inflate the model."""

from collections.abc import Sequence

from medpredict.errors import InputError, Problem


class OpenQuestion(InputError):
    """It is answered by an option. On a terminal, the command asks for the value."""

    def __init__(self, question: str, option: str, choices: Sequence[str], how: str) -> None:
        self.question, self.option, self.choices = question, option, list(choices)
        placeholder = "|".join(choices) if option == "gaps" else option.rpartition("_")[2].upper()
        super().__init__([Problem((), f"{question} {how}", "question", {option: placeholder})])
