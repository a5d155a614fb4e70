"""Counts, in options and in phrases."""


def checked(option: str, number: int) -> int:
    if type(number) is not int or number < 1:
        raise ValueError(f"{option} must be a whole number of at least 1, not {number!r}.")
    return number


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
