"""Why a file cannot be read as a capture, in words that follow its name."""


class Unreadable(Exception):
    pass


class CutOff(Unreadable):
    def __init__(self, sign: str) -> None:
        super().__init__(f"is cut off: {sign}")
