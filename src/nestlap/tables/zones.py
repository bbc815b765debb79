"""Time zones by a name that pandas can rebuild them from."""

import zoneinfo
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, tzinfo

import pandas as pd

#: How many times are enough to tell one zone from another.
SAMPLE = 400


def zone_name(zone: tzinfo, first: datetime, last: datetime) -> str:
    """Its own name, its fixed offset, or a named zone that agrees with it around these times."""
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return name
    if (offset := zone.utcoffset(None)) is not None:
        return _offset_name(offset)
    # The two years after the data are where predictions will fall.
    start, stop = (pd.Timestamp(time).as_unit("s").tz_convert(UTC) for time in (first, last))
    times = pd.date_range(start, stop + timedelta(days=730), SAMPLE).floor("s").to_pydatetime()
    return zone_showing([time.astimezone(zone) for time in times], repr(zone))


def zone_showing(times: Sequence[datetime], hint: str = "") -> str:
    """A zone whose clocks show all these times, preferring one that `hint` names; or else UTC."""
    offsets = {time.astimezone(UTC): time.utcoffset() or timedelta() for time in times}
    if len(distinct := set(offsets.values())) == 1:
        return _offset_name(*distinct)
    # Longer names go first, so that a hint of "Europe/Oslo" is not taken for a part of itself.
    names = zoneinfo.available_timezones() - {"localtime"}
    for name in sorted(names, key=lambda name: (-len(name) * (name in hint), name)):
        zone = zoneinfo.ZoneInfo(name)
        if all(time.astimezone(zone).utcoffset() == offset for time, offset in offsets.items()):
            return name
    return "UTC"


def _offset_name(offset: timedelta) -> str:
    hours, minutes = divmod(round(abs(offset) / timedelta(minutes=1)), 60)
    return f"{'-' if offset < timedelta() else '+'}{hours:02}:{minutes:02}" if offset else "UTC"
