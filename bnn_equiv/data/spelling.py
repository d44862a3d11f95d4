"""How people write numbers, and what they write where they have none."""

import re

# Regular expressions for one cell. Both match 1,234 and 1.234, with different meanings.
_EXPONENT = r"(?:[eE][+-]?[0-9]+)?"
WITH_POINT = (
    rf"[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:,[0-9]{{3}})+)(?:\.[0-9]*)?|\.[0-9]+){_EXPONENT}"
)
WITH_COMMA = (
    rf"[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:\.[0-9]{{3}})+)(?:,[0-9]+)?|,[0-9]+){_EXPONENT}"
)

_NUMBER = re.compile(f"{WITH_POINT}|{WITH_COMMA}")
_MISSING = re.compile(r"|[-–—?.]+|n/?a|<na>|[+-]?nan|nat|null|none|missing|#n/a|#nv", re.I)
_INFINITE = re.compile(r"[+-]?(inf|infinity|∞)", re.I)
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")

# Not NFKC, which would turn 10² into 102.
_TO_ASCII = str.maketrans("−–－＋．０１２３４５６７８９", "---+.0123456789")
# A plain space is left out: it may as well stand between two numbers.
_THOUSANDS = re.compile(r"(?<=[0-9])[\xa0\u2009\u202f'’](?=[0-9]{3}(?![0-9]))")

_ADVICE = {
    r"\(.*[0-9].*\)|[0-9.,]+-": "write a negative number with a minus sign in front",
    r"[+-]?[0-9.,]+( [0-9.,]+)+": "remove the space, or separate all cells in one way",
    r"[0-9]+([-/.])[0-9]+\1[0-9]+.*|[0-9]+:[0-9]+.*": "turn dates and times into numbers",
    r".*[0-9].*": "write the number alone, without words, units or signs such as %",
    r".*": "code words as numbers, or remove the column",
}


def plain(text: str) -> str:
    """The text with ASCII digits and signs, and no typographic marks between thousands."""
    if text.isascii() and "'" not in text:
        return text
    return _THOUSANDS.sub("", text.translate(_TO_ASCII))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(plain(cell)))


def is_placeholder(cell: str) -> bool:
    """Whether the cell stands in for a number, as NA and #DIV/0! do."""
    return any(form.fullmatch(cell) for form in (_MISSING, _INFINITE, _SPREADSHEET_ERROR))


def fault(cell: str) -> str:
    """Why this cell gives no finite number, and what to do about it."""
    shown = repr(cell[:40])
    if _MISSING.fullmatch(cell):
        return f"the value is missing ({shown if cell else 'empty'}); fill it in or remove the row"
    if _INFINITE.fullmatch(cell) or is_number(cell):
        return f"{shown} is not finite; correct it or remove the row"
    if _SPREADSHEET_ERROR.fullmatch(cell):
        return f"{shown} is a spreadsheet's error; correct the formula or remove the row"
    advice = next(text for form, text in _ADVICE.items() if re.fullmatch(form, cell[:40], re.S))
    return f"{shown} is not a number; {advice}"
