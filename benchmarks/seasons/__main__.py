"""Months of a made-up site of 300 devices through the self-taught engine. Run: python -m benchmarks.seasons"""

import sys
from collections import Counter
from ipaddress import IPv4Address

import click

from benchmarks.measure import print_table
from benchmarks.seasons.outcome import Case, Outcome, subject_of, time_of
from benchmarks.seasons.site import DAY, HOUR, MINUTE
from benchmarks.seasons.story import FEWEST_DAYS, Staged, Story
from edge_agent.incidents.alerts import span_text


def _counted(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.most_common(5))


def _list_incident(outcome: Outcome, case: Case) -> None:
    first, last = case.alerts[0], case.alerts[-1]
    time, cause = time_of(first), outcome.cause_of(case)
    when = f"day {time // DAY:2.0f} {time % DAY // HOUR:02.0f}:{time % HOUR // MINUTE:02.0f}"
    print(f"{when} [{cause or 'FALSE'}] {first['incident']['kind']}: {first['alert']['signature']}")
    print(f"    {len(case.alerts)} messages, ending as {last['incident']['kind']}; flows: {_counted(case.flows)}")
    addresses = {subject_of(first), int(IPv4Address(first["dest_ip"]))}
    if cause is None and (changes := [*outcome.story.site.recent_changes(addresses, time)]):
        print(f"    {'; '.join(changes)}")


def _verdict(outcome: Outcome, attack: Staged) -> str:
    alert, incidents = outcome.catch(attack), len(outcome.caused_by(attack.cause))
    words = f"{alert['incident']['kind']} after {span_text(time_of(alert) - attack.start)}" if alert else "MISSED"
    return words + f" ({incidents} incidents)" * (incidents != bool(alert))


@click.command(help=__doc__)
@click.option("--seed", default=0, show_default=True)
@click.option("--days", type=click.IntRange(FEWEST_DAYS), default=90, show_default=True)
@click.option("--list", "is_listed", is_flag=True, help="Print every incident, with its sentence and its cause.")
def main(seed: int, days: int, is_listed: bool) -> None:
    story = Story(seed, days)
    outcome = Outcome(story)
    if is_listed:
        for case in outcome.incidents:
            _list_incident(outcome, case)
    of_jobs = {job: outcome.caused_by(job.name) for job in story.jobs}
    rows = [
        [job.name, job.first_day, len(cases), sum(len(each.alerts) for each in cases)] for job, cases in of_jobs.items()
    ]
    print_table("Jobs", ["Job", "First day", "Incidents", "Messages"], rows)
    first, last = ([attack for attack in story.attacks if attack.week == week] for week in ("first", "last"))
    rows = [
        [one.name, _verdict(outcome, one), _verdict(outcome, other)] for one, other in zip(first, last, strict=True)
    ]
    print_table("Attacks", ["Attack", "First week", "Last week"], rows)

    repeated, false = sum(len(cases) > 1 for cases in of_jobs.values()), len(outcome.caused_by(None))
    early, late = (sum(outcome.catch(attack) is not None for attack in week) for week in (first, last))
    print(f"\n{outcome.flows:,} flows in {days} days; last threshold {outcome.threshold:.1f}")
    print(f"Device events: {_counted(outcome.device_events)}")
    print(f"Jobs with more than one incident: {repeated} of {len(of_jobs)} (goal: none)")
    print(f"Other false alerts: {false}, or {false * 7 / days:.2f} a week (goal: under 1)")
    print(f"Attacks caught by name: {early} of {len(first)} in the first week, {late} in the last (goal: no fewer)")
    if repeated or false * 7 >= days or late < early:
        sys.exit("Failed: a goal was missed.")


if __name__ == "__main__":
    main()
