"""Applying the configured routes to a photograph. The first that matches decides."""

import datetime as dt
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from clinical.errors import PermanentError
from config.routes import Route
from config.settings import Settings
from db.codec import Routing
from dicom_io.arrival import Arrival, Origin, is_keyword


def check(routes: Sequence[Route]) -> None:
    """A misspelt keyword would otherwise make a route that never matches."""
    for route in routes:
        for keyword in route.attributes:
            if not is_keyword(keyword):
                raise PermanentError(
                    f"route {route.name!r}: {keyword!r} is no DICOM keyword; "
                    "write it as the standard does, such as StationName"
                )


def mismatches(route: Route, arrival: Arrival, origin: Origin, today: dt.date) -> Iterator[str]:
    """Each condition of the route that does not hold."""
    compared = [
        ("calling_ae", origin.calling_ae, route.calling_ae),
        ("called_ae", origin.called_ae, route.called_ae),
        *((key, arrival.attribute(key), pattern) for key, pattern in route.attributes.items()),
    ]
    for name, value, pattern in compared:
        # Only * and ? are special, as in DICOM's own matching.
        if not fnmatchcase(value.casefold(), pattern.casefold().replace("[", "[[]")):
            yield f"{name} is {value!r}, not {pattern!r}"
    day = arrival.photograph.date if arrival.photograph else None
    age = None if day is None else (today - day).days
    said = "it has no date" if age is None else f"it is {age} days old"
    if route.older_than_days is not None and (age is None or age <= route.older_than_days):
        yield f"{said}, not older than {route.older_than_days}"
    if route.newer_than_days is not None and (age is None or age >= route.newer_than_days):
        yield f"{said}, not newer than {route.newer_than_days}"


def choose(
    routes: Sequence[Route], arrival: Arrival, origin: Origin, today: dt.date
) -> Route | None:
    return next((r for r in routes if not any(mismatches(r, arrival, origin, today))), None)


def recipients(route: Route | None, settings: Settings) -> Routing | None:
    if route is None:
        return None
    everyone = [destination.name for destination in settings.destinations]
    names = everyone if route.send_to is None else route.send_to
    return {name: route.only_findings.get(name) for name in names}


def reason_to_set_aside(arrival: Arrival, route: Route | None) -> str | None:
    if arrival.not_for_us is None and route and not route.analyse:
        return f"the route {route.name!r} says not to analyse it"
    return arrival.not_for_us


@dataclass(frozen=True)
class Explanation:
    passed: dict[str, list[str]]  # the routes before the one that matches, and why not
    route: str | None
    set_aside: str | None
    send_to: Routing


def explain(settings: Settings, arrival: Arrival, origin: Origin, today: dt.date) -> Explanation:
    routes = settings.routes
    check(routes)
    route = choose(routes, arrival, origin, today)
    before = routes[: routes.index(route)] if route else routes
    aside = reason_to_set_aside(arrival, route)
    return Explanation(
        passed={r.name: list(mismatches(r, arrival, origin, today)) for r in before},
        route=route.name if route else None,
        set_aside=aside,
        send_to={} if aside else recipients(route or Route(name=""), settings) or {},
    )
