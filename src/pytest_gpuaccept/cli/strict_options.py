"""argparse actions that refuse an empty value, and a repeat that would override a requirement."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any

# These say what is tested and what it is held to. For other options the last value wins.
_STRICT = ("--gpu", "--max-", "--select", "--only", "--constraint", "--partition", "--least-scope")


class Repeatable(argparse.Action):
    """Collect every value of a repeatable option.

    An empty value is refused, unless the option takes free text.
    """

    def __init__(self, option_strings: Sequence[str], dest: str, **settings: Any) -> None:
        # Options that take free text, such as --setup or --image, may be empty to mean "none".
        is_strict = any(option.startswith((*_STRICT, "--nodes")) for option in option_strings)
        if is_strict or (option_strings and settings.get("type")):
            settings["type"] = _not_empty(settings.get("type") or str)
        super().__init__(option_strings, dest, **settings)

    def __call__(
        self, parser: object, namespace: argparse.Namespace, values: Any, option: object = None
    ) -> None:
        setattr(namespace, self.dest, [*(getattr(namespace, self.dest) or ()), values])


class Once(Repeatable):
    """Store an option's value. An empty one is refused, unless the option takes free text.

    An option that sets what is tested, or what it must meet, may not be given twice with different
    values.
    """

    _given_to: argparse.Namespace | None = None

    def __call__(
        self, parser: object, namespace: argparse.Namespace, values: Any, option: object = None
    ) -> None:
        earlier = values
        if self._given_to is namespace:
            earlier = getattr(namespace, self.dest)
        includes_it = earlier == values or (earlier, values) == ("gate", "standard")
        if str(option).startswith(_STRICT) and not includes_it:
            raise argparse.ArgumentError(self, "is given twice, with different values")
        self._given_to = namespace
        setattr(namespace, self.dest, values)


def _not_empty(convert: Callable[[str], object]) -> Callable[[str], object]:
    def checked(text: str) -> object:
        if not text.strip():
            raise argparse.ArgumentTypeError("is empty; is a shell variable unset?")
        return convert(text)

    checked.__name__ = getattr(convert, "__name__", "value")  # argparse's message quotes it
    return checked
