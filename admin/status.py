"""Is the site set up well, and is work moving?"""

from dataclasses import asdict

import typer

from admin.console import (
    ATTENTION,
    ConfigOption,
    JsonOption,
    local_time,
    open_site,
    print_json,
    print_table,
    printable,
)


def doctor(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Check the configuration, database, broker, disk, models and destinations."""
    from config.settings import chosen_file, load
    from worker.doctor import checks

    failed = False
    for check in checks(load(config), chosen_file(config)):
        failed |= not check.ok
        if as_json:
            print_json(check)
        else:
            verdict = typer.style("ok  ", "green") if check.ok else typer.style("FAIL", "red")
            typer.echo(f"{verdict}  {check.name:<14} {printable(check.detail)}")
    raise typer.Exit(ATTENTION if failed else 0)


def status(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Show the backlog, failures and destinations. Exits with 1 if anything needs a person."""
    from worker.health import examine

    site = open_site(config)
    health = examine(site)
    state, since = health.overview, health.overview.oldest_waiting_since
    if as_json:
        print_json(asdict(state) | {k: v for k, v in vars(health).items() if k != "overview"})
    else:
        oldest = f", the oldest for {site.clock() - since:.0f} s" if since else ""
        print(
            f"Waiting: {state.photographs_waiting} photographs, "
            f"{state.studies_waiting} studies{oldest}"
        )
        print(f"Held: {state.held}   Parked: {state.parked}   Free disk: {health.free_mb} MB\n")
        print_table(
            ("Destination", "Pending", "Unconfirmed", "Refused", "Failing since"),
            (
                (q.destination, q.pending, q.committing, q.refused, local_time(q.failing_since))
                for q in state.destinations
            ),
            "No destination is configured.",
        )
        for line in (*health.faults, *health.attention):
            typer.secho(f"! {printable(line)}", fg="red")
    raise typer.Exit(ATTENTION if health.faults or health.attention else 0)
