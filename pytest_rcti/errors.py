"""The exception for invalid user input."""


class InputError(ValueError):
    """An invalid option, marker, pairing, score or file. The message names the cause."""
