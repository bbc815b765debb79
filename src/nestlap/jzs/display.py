"""Bayes factors as text."""

import math


def factor_text(log_bf: float, digits: int = 4) -> str:
    """A Bayes factor from its log, also where a float would overflow."""
    if abs(log_bf) < 700:
        return f"{math.exp(log_bf):.{digits}g}"
    exponent, fraction = divmod(log_bf / math.log(10), 1)
    mantissa, carry = f"{10**fraction:.{digits - 1}e}".split("e")
    return f"{mantissa}e{int(exponent) + int(carry):+d}"
