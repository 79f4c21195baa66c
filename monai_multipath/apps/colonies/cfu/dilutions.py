"""Dilutions and volumes as people write them."""

import re
from decimal import Decimal

from ....io.tables.headings import FULL_WIDTH
from ....utils.errors import UserError

_SUPERSCRIPTS = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹–—", "-0123456789--")
_DECIMAL = r"(\d*[.,]?\d+)"
_WHOLE = r"(\d{1,3}(?:[.,']\d{3})+|\d+)"
_MICROLITRES = r"(?:[uµμ]|mc|mi[ck]ro)[ -]?l(?:it(?:er|re)s?)?"
VOLUME_UNIT = rf"(?:{_MICROLITRES}|ml|milli[ -]?l(?:it(?:er|re)s?)?)\.?(?:(?:/| ?per ?)(?:plate|dish)| ?plated)?"
# Above this a bare volume could be microlitres spread or millilitres filtered.
LARGEST_BARE_VOLUME = 5

# What a heading's note can say that the bare numbers under it are.
_EXPONENTS = r"10(?:\^|\*\*)?-[xn]?|10(?:\^|\*\*)[xn]?|1e-?[xn]|-?log(?:10)?|exponent"
_PER_CENT = r"%|percent|pct"
_FACTORS = r"1(?::|/|in)[xn]?|[xn]?-?fold|[x×]"
DILUTION_NOTE = rf"{_EXPONENTS}|{_PER_CENT}|{_FACTORS}|fraction|decimal"
LARGEST_EXPONENT = 15
# The N of every 1:N that people are likely to type, and a spreadsheet to take for an hour and N minutes.
_LIKELY_RATIOS = (*range(1, 101), 125, 128, 256, 512, 625, 1024, *range(150, 1351, 50))


def parse_dilution(written: str, note: str = "") -> float:
    """Read a cell under "Dilution".

    Args:
        written: the cell.
        note: of its heading, such as "%" or "10^-x". It says what a bare number means.

    Returns:
        The share of the original sample, above 0 and at most 1.

    Raises:
        UserError: if the cell is ambiguous.
    """
    text = _plain(written)
    if text in ("neat", "undiluted"):
        return 1.0
    if _is_time_or_date(text):
        raise UserError(
            f"the dilution '{written}' is ambiguous, since a spreadsheet makes such a time or date of 1:20 or 1/20; "
            "write it like 20x or 1e-3"
        )
    value = _value(_with_note(text, note))
    if value is None or not 1e-30 < value <= 1:
        under = f" under a heading that says '{note}'" if note else ""
        raise UserError(f"the dilution '{written}' is ambiguous{under}; write it like 10^-3, 1:1000 or undiluted")
    return value


def parse_factor(written: str, note: str = "") -> float:
    """Read a cell under "Dilution factor", where 1000 and 10^3 mean 1:1000. A bare 3 may still be an exponent.

    Args:
        written: the cell.
        note: what its heading says of a bare number.

    Returns:
        The share of the original sample.

    Raises:
        UserError: if the cell is ambiguous.
    """
    text = _plain(written)
    if not note and (power := re.fullmatch(r"(?:10\^|1(?:[.,]0+)?e\+?)(\d{1,2})", text)):
        return parse_dilution(f"10^-{power[1]}")
    if not note and re.fullmatch(r"[1-9]\d+|[1-9]\d{1,2}[,']000|[1-9]\d{0,2}([.,']000){2,}", text):
        return parse_dilution(written, "fold")
    return parse_dilution(written, note)


def _plain(written: str) -> str:
    text = re.sub(r"10(?=[⁻⁰¹²³⁴⁵⁶⁷⁸⁹])", "10^", written.translate(FULL_WIDTH)).translate(_SUPERSCRIPTS)
    return re.sub(r"[\s()]", "", text.lower()).replace("**", "^").lstrip("'")


def _with_note(text: str, note: str) -> str:
    """Spell out a bare number as its heading says. What contradicts the heading becomes empty."""
    if not re.fullmatch(r"[-+]?[\d.,']+(e[-+]?\d+)?", text):
        return text
    if re.fullmatch(_EXPONENTS, note):
        # Either sign means the same, since a dilution cannot concentrate.
        whole = re.fullmatch(r"[-+]?(\d{1,2})(?:[.,]0{1,2})?", text)
        return f"10^-{whole[1]}" if whole and int(whole[1]) <= LARGEST_EXPONENT else ""
    if re.fullmatch(_PER_CENT, note):
        return f"{text}%"
    if re.fullmatch(_FACTORS, note):
        return f"1:{text}"
    return text


def _is_time_or_date(text: str) -> bool:
    if re.fullmatch(r"\d+:\d\d:\d\d([ap]m)?|\d+([-/.])\d+\2\d+|\d+[-.][a-z]{3}|[a-z]{3}-\d+", text):
        return not re.fullmatch(_WHOLE, text)
    if not re.fullmatch(r"\d*[.,]\d+(e-\d{1,2})?", text):
        return False
    # Saved as a number, a time is a share of a day, rounded to however many digits the cell showed.
    number = Decimal(text.replace(",", ".")).normalize()
    _, digits, exponent = number.as_tuple()
    minutes, rounding = number * 1440, Decimal(720).scaleb(int(exponent))
    if len(digits) < 2 or (len(digits) < 5 and minutes == int(minutes)):
        return False  # Such as 0.05 and 0.125, which are far more often meant as they stand.
    return any(abs(minutes - 60 - ratio) <= max(rounding, Decimal("0.001")) for ratio in _LIKELY_RATIOS)


def _value(text: str) -> float | None:
    if power := re.fullmatch(rf"(?:{_DECIMAL}[x×*·])?10(?:\^(-?\d{{1,2}})|(-\d{{1,2}}))", text):
        return float(f"{(power[1] or '1').replace(',', '.')}e{power[2] or power[3]}")
    if re.fullmatch(r"-[1-9]\d?", text):
        return float(f"1e{text}")
    if ratio := re.fullmatch(rf"1(?::|/|in){_WHOLE}|{_WHOLE}(?:x|×|-?fold)|[x×]{_WHOLE}", text):
        parts = re.sub(r"\D", "", ratio[1] or ratio[2] or ratio[3])
        # 1:9 usually means one part plus nine, which is a tenth.
        return None if set(parts) == {"9"} or not int(parts) else 1 / int(parts)
    if percent := re.fullmatch(r"(\d*[.,]?\d+(?:e-\d{1,2})?)%", text):
        return float(percent[1].replace(",", ".")) / 100
    # People write 10e-3 for a thousandth, which it is not, and 1,000 for the same.
    if not re.fullmatch(rf"{_DECIMAL}(e[-+]?\d{{1,3}})?", text) or re.fullmatch(r"10e.*|1[.,]000", text):
        return None
    return float(text.replace(",", "."))


def split_volume(written: str) -> tuple[str, float | None]:
    """Split a volume from its unit.

    Args:
        written: the cell.

    Returns:
        What stands before the unit, and the millilitres in that unit, or ``None`` if there is none.
    """
    written = written.translate(FULL_WIDTH)
    unit = re.search(rf"{VOLUME_UNIT}$", written, re.IGNORECASE)
    if unit is None:
        return written, None
    return written[: unit.start()].strip(), 1e-3 if re.match(_MICROLITRES, unit[0], re.IGNORECASE) else 1.0
