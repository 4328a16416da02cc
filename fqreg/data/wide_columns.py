"""Find the columns that hold one curve: `X_0 … X_23`, `X.1`, `X850`, `X_0:30`."""

import re
from collections import Counter
from collections.abc import Iterable

from fqreg.data.grid_labels import POINT_PATTERN

_POINT_AND_UNIT = rf"(?P<point>{POINT_PATTERN})(?P<unit>[ ._]?[^\W\d_]+(?:[-.^]-?[12])?)?"
# Fewer numbered columns are scalars to `y ~ .`; without a separator, x1 … x10 are too.
_MIN_SEPARATED_COLUMN_COUNT, _MIN_UNSEPARATED_COLUMN_COUNT = 5, 21
_STEM_PATTERNS = ((".+?", "_"), (r"\D+?", "[. ]"), (r"\D+?", ""))
# A reading whose point has a sign in another style, such as X_m5, or an open end, such as X_11+.
_STRAY_SUFFIX = r"(?:[-.−–+<>]|m|neg|minus)?\d(.*[\d+])?"

# A naming style is the text before the grid point, and the unit after it.
type _Styles = dict[tuple[str, str], dict[str, str]]


def find_wide_columns(names: Iterable[str], curve_name: str) -> dict[str, str]:
    """Map the curve's columns, in stored order, to the text of their grid points."""
    stem = re.escape(curve_name)
    names = [name for name in names if name[: len(curve_name)].casefold() == curve_name.casefold()]
    styles = _group_by_style(names, rf"(?i:{stem})[_. ]?")
    # R's write.csv names the columns of a matrix column X.cca_1, X.cca_2 and so on. X_day0 has the same form.
    styles = styles or _group_by_style(names, rf"{stem}[._][^\W\d]+\.?")
    exact_styles = [style for style in styles if style[0].startswith(curve_name)]
    if not exact_styles:
        return {}
    main_style = max(exact_styles, key=lambda style: (not style[1], len(styles[style])))
    columns = styles.pop(main_style)
    for style, others in styles.items():
        # Columns such as X_1_sd or x_1 at the same points are another variable.
        is_other_variable = style[1] != main_style[1] or style not in exact_styles
        if not (is_other_variable and set(others.values()) <= set(columns.values())):
            raise _make_mixed_style_error(curve_name, next(iter(columns)), next(iter(others)))
    parsed_names = {*columns, *(name for others in styles.values() for name in others)}
    for name in names:
        suffix = name.removeprefix(main_style[0])
        # A suffix that continues in words, as in X_1_std_err, is another variable.
        if name not in parsed_names and suffix != name and re.fullmatch(_STRAY_SUFFIX, suffix):
            raise _make_mixed_style_error(curve_name, next(iter(columns)), name)
    _validate_unique_points(columns, curve_name)
    # In the sign is a hyphen. In it is not, since those ascend as negative numbers.
    if main_style[0] == curve_name and all(re.fullmatch(r"-[\d.]+", point) for point in columns.values()):
        points = list(map(float, columns.values()))
        if points != sorted(points):
            return {name: point[1:] for name, point in columns.items()}
    return columns


def find_prefixed_columns(names: Iterable[str], curve_name: str) -> list[str]:
    """Return the columns in which a digit follows the curve's name, whether or not they give a grid."""
    pattern = re.compile(rf"{re.escape(curve_name)}[_. ]?-?\d")
    return [name for name in names if pattern.match(name)]


def find_prefixed_curve_columns(names: Iterable[str], curve_name: str) -> list[str]:
    """Return the columns that extend the curve's name in any style, if there are enough to be a curve."""
    matches = [name for name in names if re.match(rf"{re.escape(curve_name)}[\W\d_]", name)]
    return matches if len(matches) >= _MIN_SEPARATED_COLUMN_COUNT else []


def find_curve_names(names: Iterable[str]) -> list[str]:
    """Return the stems of the groups of numbered columns that are long enough to be curves."""
    patterns = [rf"(?P<stem>{stem})(?P<separator>{separator}){_POINT_AND_UNIT}" for stem, separator in _STEM_PATTERNS]
    matches = (next(filter(None, (re.fullmatch(pattern, name) for pattern in patterns)), None) for name in names)
    counts = Counter((match["stem"], bool(match["separator"])) for match in matches if match)
    minimums = {True: _MIN_SEPARATED_COLUMN_COUNT, False: _MIN_UNSEPARATED_COLUMN_COUNT}
    return list(
        dict.fromkeys(stem for (stem, is_separated), count in counts.items() if count >= minimums[is_separated])
    )


def _group_by_style(names: list[str], lead_pattern: str) -> _Styles:
    pattern = re.compile(f"(?P<lead>{lead_pattern}){_POINT_AND_UNIT}")
    styles: _Styles = {}
    for name in names:
        if match := pattern.fullmatch(name):
            styles.setdefault((match["lead"], match["unit"] or ""), {})[name] = match["point"]
    return styles


def _make_mixed_style_error(curve_name: str, first_name: str, second_name: str) -> ValueError:
    return ValueError(
        f"The columns of curve {curve_name!r} mix two styles of name, as in {first_name!r} and {second_name!r}. "
        f"Rename them to one style, such as {curve_name}_0.25, or rename the column that is not a reading."
    )


def _validate_unique_points(columns: dict[str, str], curve_name: str) -> None:
    """`pandas.read_csv` renames a second X_3 to X_3.1, which would be read as a grid point."""
    fractional = [name for name, point in columns.items() if re.fullmatch(r"-?\d+\.\d*[1-9]\d*", point)]
    if fractional and all(name.endswith(".1") and name[:-2] in columns for name in fractional):
        raise ValueError(
            f"Column {fractional[0]!r} of curve {curve_name!r} looks like a repeat of {fractional[0][:-2]!r}, renamed "
            f"when the file was read. Remove it or, if it is a grid point, name it {fractional[0] + '0'!r}."
        )
