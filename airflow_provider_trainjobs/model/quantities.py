"""Kubernetes resource quantities, such as 500m and 64Gi."""

import re
from decimal import Decimal

_QUANTITY = re.compile(r"(\+?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?)([KMGTPE]i|[numkMGTPE])?")
_FACTORS = {
    **{unit: Decimal(1000) ** power for power, unit in enumerate(["n", "u", "m", "", *"kMGTPE"], start=-3)},
    **{f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", start=1)},
}


def amount(quantity: object) -> Decimal:
    match = _QUANTITY.fullmatch(str(quantity))
    if not match:
        raise ValueError(f"{quantity!r} is not a Kubernetes quantity, such as 2, 500m or 64Gi")
    return Decimal(match[1]) * _FACTORS[match[2] or ""]


def readable(value: Decimal) -> str:
    for unit in ("Ti", "Gi", "Mi"):
        if value and value % _FACTORS[unit] == 0:
            return f"{value // _FACTORS[unit]}{unit}"
    return f"{value.normalize():f}"
