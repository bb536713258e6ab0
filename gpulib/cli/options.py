"""What the options of several commands share."""

import typer


def positive(seconds: float) -> float:
    if not seconds > 0:
        raise typer.BadParameter("it must be more than 0 seconds.")
    return seconds
