import numpy as np

from train.evaluation.alerts import alerts_report, count_alerts
from train.evaluation.traffic import Split


def counted(labels, *incidents):
    names = ["test-a", "test-b"][: len(incidents)]
    split = Split(np.zeros(0), [], np.array(labels), np.zeros(0), 1, names, 12 * 3600)
    return count_alerts(split, [np.array(own, np.uint64) for own in incidents])


def test_a_flood_does_not_hide_a_quiet_miss():
    run = counted(["flood"] * 1000 + ["login", ""], [7] * 1000 + [0, 0])
    assert (run["caught"], run["missed"], run["false_alerts"]) == (["flood"], ["login"], 0)


def test_an_incident_of_mostly_normal_flows_is_false_and_catches_nothing():
    run = counted(["", "", "login", "ignore", ""], [7, 7, 7, 8, 9])
    assert (run["missed"], run["false_alerts"]) == (["login"], 2)


def test_attacks_of_one_name_count_in_each_test():
    run = counted(["scan", "scan"], [7], [0])
    assert (run["caught"], run["missed"]) == (["test-a/scan"], ["test-b/scan"])


def test_the_report_names_misses_and_sums_the_sites():
    seeds = [counted(["scan", "login", ""], incidents) for incidents in ([7, 0, 8], [7, 7, 8])]
    report = alerts_report({("A", "M"): seeds, ("B", "M"): [counted([""], [0])]}, with_totals=True)
    assert "| M | 1.5 of 2 | 1.0 | 24.0 | 1.0 |" in report
    assert "| A | M | 1.5 of 2 | 1.0 | 12.0 | 2.0 | login (1 of 2 runs) | login (1 of 2 runs), scan |" in report
