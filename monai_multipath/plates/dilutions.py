"""Dilutions and volumes as people write them."""

import re

from ..core.errors import UserError

_SUPERSCRIPTS = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹–—", "-0123456789--")
_DECIMAL = r"(\d*[.,]?\d+)"
_WHOLE = r"(\d{1,3}(?:[.,']\d{3})+|\d+)"
MILLILITRES = {"ml": 1.0, "ul": 1e-3, "µl": 1e-3, "μl": 1e-3}
# Above this a bare volume could be microlitres spread or millilitres filtered.
LARGEST_BARE_VOLUME = 5


def parse_dilution(written: str) -> float:
    """The share of the original sample, above 0 and at most 1. Raises ``UserError`` where the meaning is in doubt."""
    text = re.sub(r"10(?=[⁻⁰¹²³⁴⁵⁶⁷⁸⁹])", "10^", written).translate(_SUPERSCRIPTS)
    text = re.sub(r"[\s()]", "", text.lower()).replace("**", "^").lstrip("'")
    if text in ("neat", "undiluted"):
        return 1.0
    value = _value(text)
    if value is None or not 1e-30 < value <= 1:
        raise UserError(
            f"the dilution '{written}' is ambiguous; write it like 1e-3, 10^-3 or 1:1000, or 1 for undiluted"
        )
    return value


def _value(text: str) -> float | None:
    if power := re.fullmatch(rf"(?:{_DECIMAL}[x×*·])?10(?:\^(-?\d{{1,2}})|(-\d{{1,2}}))", text):
        return float(f"{(power[1] or '1').replace(',', '.')}e{power[2] or power[3]}")
    if re.fullmatch(r"-[1-9]\d?", text):
        return float(f"1e{text}")
    if ratio := re.fullmatch(rf"1(?::|/|in){_WHOLE}|{_WHOLE}(?:x|×|-?fold)|[x×]{_WHOLE}", text):
        parts = re.sub(r"\D", "", ratio[1] or ratio[2] or ratio[3])
        # 1:9 usually means one part plus nine, which is a tenth.
        return None if set(parts) == {"9"} or not int(parts) else 1 / int(parts)
    if percent := re.fullmatch(rf"{_DECIMAL}%", text):
        return float(percent[1].replace(",", ".")) / 100
    # People write 10e-3 for a thousandth, which it is not, and 1,000 for the same.
    if not re.fullmatch(rf"{_DECIMAL}(e[-+]?\d{{1,3}})?", text) or re.fullmatch(r"10e.*|1[.,]000", text):
        return None
    value = float(text.replace(",", "."))
    # A spreadsheet reads 1:100 as a time, and saves it as this share of a day.
    as_times = [(60 + minutes) / 1440 for minutes in (10, 100, 1000)]
    return None if any(abs(value - share) < 1e-4 for share in as_times) else value


def split_volume(written: str, heading: str) -> tuple[str, float | None]:
    """The number in a volume's cell, and the millilitres in its unit, if the cell or its heading names one."""
    units = "|".join(MILLILITRES)
    in_cell = re.search(rf"({units})$", written.lower())
    unit = in_cell or re.search(rf"({units})\W*$", heading.lower())
    return written[: in_cell.start()].strip() if in_cell else written, MILLILITRES[unit[1]] if unit else None
