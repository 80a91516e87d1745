"""Reading the whitespace-separated numbers of a UAI file."""

import numpy as np

from solvers.runtime.jit import F64, I64, U8, inline, kernel

_POWERS_OF_TEN = 10.0 ** np.arange(23)
_SPACE, _COMMENT, _LINE_FEED, _RETURN, _PLUS, _MINUS, _POINT, _ZERO, _EXPONENT = b" #\n\r+-.0e"


@inline
def _next_token(text: U8, position: int) -> tuple[int, int]:
    """The start and end of the first token from `position` on. They are equal when there is none."""
    in_comment = False
    while position < len(text):
        byte = text[position]
        if byte == _COMMENT:
            in_comment = True
        elif byte in (_LINE_FEED, _RETURN):
            in_comment = False
        elif byte > _SPACE and not in_comment:
            break
        position += 1
    end = position
    while end < len(text) and text[end] > _SPACE and text[end] != _COMMENT:
        end += 1
    return position, end


@kernel
def find_token(text: U8, index: int) -> tuple[int, int, int]:
    """The start and end of the token with this index, and how many tokens come before; past the last, their count."""
    start, end = _next_token(text, 0)
    count = 0
    while start < end and count < index:
        start, end = _next_token(text, end)
        count += 1
    return start, end, count


@inline
def _digits(text: U8, position: int, end: int, value: int) -> tuple[int, int]:
    """Appends digits to `value`, which stops growing once it is too long to be exact."""
    while position < end and _ZERO <= text[position] <= _ZERO + 9:
        value = min(10 * value + int(text[position] - _ZERO), 2**53)
        position += 1
    return position, value


@inline
def _short_decimal(text: U8, start: int, end: int) -> float:
    """The token's value if one correctly rounded operation gives it (Clinger 1990), and NaN otherwise."""
    sign, first = -1.0 if text[start] == _MINUS else 1.0, start + (text[start] in (_MINUS, _PLUS))
    position, mantissa = _digits(text, first, end, 0)
    exponent, count = 0, position - first
    if position < end and text[position] == _POINT:
        after, mantissa = _digits(text, position + 1, end, mantissa)
        exponent, count, position = position + 1 - after, count + after - position - 1, after
    if position + 1 < end and text[position] | 32 == _EXPONENT:
        negative, first = text[position + 1] == _MINUS, position + 1 + (text[position + 1] in (_MINUS, _PLUS))
        position, power = _digits(text, first, end, 0)
        exponent, count = exponent - power if negative else exponent + power, count * (position > first)
    if position < end or count == 0 or mantissa == 2**53 or abs(exponent) >= len(_POWERS_OF_TEN):
        return np.nan
    scale = _POWERS_OF_TEN[abs(exponent)]
    return float(sign * (mantissa / scale if exponent < 0 else mantissa * scale))


@kernel
def read_numbers(text: U8, numbers: F64, others: U8) -> int:
    """Fills `numbers` with the tokens. One that is no short decimal gets NaN and goes to `others`, followed by a space.

    Returns how much of `others` is used.
    """
    end = used = 0
    for index in range(len(numbers)):
        start, end = _next_token(text, end)
        numbers[index] = _short_decimal(text, start, end)
        if np.isnan(numbers[index]):
            for position in range(start, end):
                others[used + position - start] = text[position]
            others[used + end - start] = _SPACE
            used += end - start + 1
    return used


@kernel
def walk_lists(numbers: F64, position: int, heads: I64) -> int:
    """Follows lists that each start with their length. `heads` (lists + 1,) gets where each starts and the last ends.

    Returns how many lists are whole.
    """
    for index in range(len(heads)):
        heads[index] = position
        if index == len(heads) - 1 or position >= len(numbers):
            return index
        length = numbers[position]
        if not 0 <= length < len(numbers) - position or length != np.floor(length):
            return index
        position += 1 + int(length)
    return 0
