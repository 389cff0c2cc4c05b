"""Events and a status in the agent's formats."""

STATUS = {
    "sensor": "gateway-7", "version": "0.1.0", "state": "watching", "progress": 1.0, "interface": "eth0",
    "backend": "cpu", "devices": 12, "open_incidents": 1, "threshold": 3.1, "updated": 1798882212.0,
    "counters": {"packets": 9000, "flows": 400, "alerts": 1, "kernel_drops": 7, "undecoded_packets": 0,
                 "evicted_flows": 0, "skipped_flows": 0},
    "mqtt": {"connected": False, "queued": 3, "dropped": 2, "last_error": ""},
}  # fmt: skip
HEALTH = {
    "timestamp": "2027-01-02T09:30:12.250000+0000", "event_type": "health", "host": "gateway-7", "in_iface": "eth0",
    "health": {"kind": "blind", "message": "eth0 is down"},
}  # fmt: skip
DEVICE = {
    "timestamp": "2027-01-04T09:30:12.250000+0000", "event_type": "device", "host": "gateway-7",
    "device": {"state": "silent", "id": "d1", "address": "192.0.2.14", "mac": "02:00:00:00:00:0e", "name": "line3",
               "vendor": None, "last_seen": "2027-01-04T09:10:02.000000+0000"},
}  # fmt: skip


def alert(id="a1", signature="192.0.2.14 reached 212 hosts in 30 s; it usually reaches 2", **incident):
    return {
        "timestamp": "2027-01-02T09:30:12.250000+0000", "event_type": "alert", "host": "gateway-7", "in_iface": "eth0",
        "src_ip": "192.0.2.14", "src_port": 40312, "dest_ip": "192.0.2.31", "dest_port": 23, "proto": "TCP",
        "community_id": "1:LQU9qZlK+B5F3KDmev6m5PMibrg=",
        "alert": {"action": "allowed", "gid": 1, "signature_id": 9000001, "rev": 1, "severity": 2,
                  "category": "Anomalous traffic", "signature": signature},
        "incident": {
            "id": id, "sequence": 0, "state": "open", "flows": 212, "score": 14.2, "threshold": 3.1,
            "start": "2027-01-02T09:29:42.000000+0000", "end": "2027-01-02T09:30:12.250000+0000",
            "subject": {"role": "source", "address": "192.0.2.14"},
            "reasons": [{"feature": "hosts_contacted", "observed": 212, "expected": 2, "text": "reached 212 hosts"}],
            **incident,
        },
    }  # fmt: skip


def ids(events):
    return [event["incident"]["id"] for event in events]
