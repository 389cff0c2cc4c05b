import numpy as np
import pytest

from benchmarks.tables import generate
from edge_agent.errors import UserError
from edge_agent.flows.csv import FLOWS_HEADER, flow_rows
from edge_agent.flows.record import ACK, ARP, FIN, FLOW, ICMP, ICMPV6, PSH, SYN, TCP, address_text, pack_addresses
from tests.shared_data import DATA, needs_data
from tests.tables import samples
from tests.tables.samples import START
from train.tables import read_table


@pytest.mark.parametrize("name", samples.ALL)
def test_every_format_gives_the_same_flows(read, name):
    table = read(samples.ALL[name])
    fields = ["start", "end", "proto", "src_port", "dest_port", "src_packets", "dest_packets"]
    assert table.flows[[*fields, "src_bytes", "dest_bytes"]].tolist() == [
        (START, START + 1.5, TCP, 40000, 502, 5, 4, 1300, 240),
        (START + 10, START + 10, TCP, 40001, 23, 1, 0, 60, 0),
    ]
    assert [address_text(*halves) for halves in table.flows[["src_hi", "src_lo"]]] == ["192.0.2.1", "192.0.2.9"]
    assert (table.attack.tolist(), table.classes.tolist()) == ([False, True], ["normal", "scan"])
    assert table.timed and not table.rejected


@pytest.mark.parametrize("name", samples.WITH_FLAGS)
def test_tcp_flags(read, name):
    whole = SYN | ACK | PSH | FIN
    assert read(samples.ALL[name]).flows[["src_flags", "dest_flags"]].tolist() == [(whole, whole), (SYN, 0)]


def test_the_agents_own_csv_comes_back_unchanged(read):
    flows = np.zeros(4, FLOW)
    flows["start"] = START + np.arange(4)
    flows["end"] = flows["emitted"] = flows["start"] + 0.25
    flows["src_hi"], flows["src_lo"] = pack_addresses(["192.0.2.1", "192.0.2.2", "2001:db8::1", "192.0.2.3"]).T
    flows["dest_hi"], flows["dest_lo"] = pack_addresses(["192.0.2.7", "192.0.2.8", "ff02::1", "192.0.2.9"]).T
    flows["proto"], flows["src_port"], flows["dest_port"] = [TCP, ICMP, ICMPV6, ARP], [9, 3, 135, 0], [80, 4, 136, 0]
    flows["src_packets"], flows["src_bytes"], flows["src_mac"] = 2, 2**40, 0xFEDCBA987654
    flows["src_flags"], flows["continued"] = [SYN, 0, 0, 1], [True, False, False, False]
    table = read(FLOWS_HEADER + bytes(flow_rows(flows)))
    assert table.flows.tolist() == flows.tolist()
    assert table.attack is None


def test_argus_icmp_ports_hold_the_code_and_the_type(read):
    row = "2019/08/19 11:01:00.0,0,icmp,192.0.2.1,0x0403,->,192.0.2.2,0x97af,URF,1,104,104,1,normal\n"
    assert read(samples.BINETFLOW + row).flows[-1][["proto", "src_port", "dest_port"]].tolist() == (ICMP, 3, 4)


def test_argus_on_a_tunnel_has_no_ethernet_header_to_remove(read):
    tunnel = samples.BINETFLOW.replace("1,74,74", "1,40,40")
    assert read(tunnel).flows["src_bytes"].tolist() == [1370, 40]
    assert read(tunnel, byte_layer="ethernet").flows["src_bytes"].tolist() == [1300, 26]


def test_argus_without_times_or_packets_per_side(read):
    header = "Sport,Dport,SrcBytes,DstBytes,SrcLoad,Dur,TotPkts,SrcMac\n"
    table = read(header + "1,2,1000,300,3200,2,9,02:00:00:00:00:01\n3,4,60,0,0,0,1,02:00:00:00:00:02\n")
    assert table.flows[["src_packets", "dest_packets", "start", "end"]].tolist() == [(5, 4, 0, 2), (1, 0, 3, 3)]
    assert not table.timed
    assert not table.flows["src_mac"].any()  # it gives WUSTL-EHMS-2020's label away


def test_swapped_day_and_month_follow_the_epoch_times_in_idle_max(read):
    swapped = samples.CICFLOWMETER.replace("19/08/2019", "2023-01-11").replace("0.0,Benign", "1.698846e+15,Benign")
    assert read(swapped).flows["start"].tolist() == [1698836400, 1698836410]  # 1 November


PYTHON_PORT = """\
src_ip,dst_ip,src_port,dst_port,protocol,timestamp,flow_duration,flow_pkts_s,tot_fwd_pkts,tot_bwd_pkts,\
totlen_fwd_pkts,totlen_bwd_pkts
192.0.2.1,192.0.2.2,40000,502,6,2019-08-19 11:00:00,3.0,3.0,5,4,1370,296
"""


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (PYTHON_PORT, (3, 1300, 240)),
        (PYTHON_PORT.upper().replace("_", " "), (3, 1300, 240)),
        (PYTHON_PORT.replace("3.0,3.0", "3000000.0,3.0"), (3, 1300, 240)),  # its older releases
        (PYTHON_PORT.replace("flow_pkts_s", "other").replace("3.0,", "2.5,"), (2.5, 1300, 240)),
        (PYTHON_PORT.replace("3.0,3.0,5,4,1370,296", "3000000,3,5,4,1100,80"), (3, 1300, 240)),  # Java's, renamed
    ],
    ids=range(5),
)
def test_cicflowmeter_in_python_has_other_units(read, table, expected):
    (flow,) = read(table).flows
    assert (flow["end"] - flow["start"], flow["src_bytes"], flow["dest_bytes"]) == expected


def at_times(table, old, clocks):
    header, row = table.splitlines()[0], next(row for row in table.splitlines() if old in row)
    return "\n".join([header, *(row.replace(old, clock) for clock in clocks)])


@pytest.mark.parametrize(
    ("clocks", "hours"),
    [
        (["9:00", "12:30", "1:00", "4:30"], [9, 12.5, 13, 16.5]),
        (["1:00", "11:30", "2:00"], [11.5, 13, 14]),
        (["1:00", "2:00", "11:30"], [1, 2, 11.5]),
        (["11:30", "1:00", "13:00"], [1, 11.5, 13]),
        (["11:30 AM", "1:00 AM"], [1, 11.5]),
    ],
)
def test_cicflowmeters_clock_without_am_and_pm(read, clocks, hours):
    flows = read(at_times(samples.CICFLOWMETER, "11:00:00 AM", clocks)).flows
    assert (flows["start"] % 86400 / 3600).tolist() == hours


def test_another_tables_clock_without_am_and_pm_is_refused(read):
    around_the_clock = [f"{hour % 12 or 12}:30:00" for hour in range(1, 24)]
    for clocks in (["12:59:00", "01:01:00"], around_the_clock):
        with pytest.raises(UserError, match="lacks AM and PM"):
            read(table := at_times(samples.WUSTL, "11:00:00", clocks))
    assert len(read(table, time_format="%Y-%m-%d %H:%M:%S").flows) == 23


def test_a_zeek_log_gives_the_same_flows_as_a_spreadsheet(read):
    saved = samples.IOT23_BARS.replace("|", ";").replace("1.500000", "1,5").replace(".000000", "")
    fields = [name for name in FLOW.names if name != "emitted"]
    one, other = read("Line 4\n" + saved), read(samples.IOT23)
    assert (one.flows[fields].tolist(), one.classes.tolist()) == (other.flows[fields].tolist(), other.classes.tolist())


def test_the_benchmarks_table_is_read_whole(tmp_path):
    generate(tmp_path / "wustl.csv", rows=500)
    table = read_table(tmp_path / "wustl.csv")
    assert len(table.flows) == 500 and set(table.classes) == {"normal", "dos"}
    assert (np.diff(table.flows["emitted"]) >= 0).all()


@needs_data
@pytest.mark.parametrize(
    ("pattern", "rows", "attacks"),
    [("ton-iot/*.zip", 211_043, 161_043), ("iot-23/*", 31_017, 21_270), ("cicflowmeter/*", 3_404, 0),
     ("wustl-ehms-2020/*", 16_318, 2_046), ("argus/*", 6_751, 0)],
)  # fmt: skip
def test_public_tables(pattern, rows, attacks):
    tables = [read_table(path) for path in (DATA / "tables").glob(pattern)]
    assert sum(len(table.flows) + sum(table.rejected.values()) for table in tables) == rows
    assert sum(sum(table.rejected.values()) for table in tables) <= 3  # service names that a host may not know
    assert sum(table.attack.sum() for table in tables if table.attack is not None) == attacks
