import bz2
import gzip
import io
import lzma
import zipfile

import pandas as pd
import pyarrow as pa
import pytest
from pydantic import ValidationError

from edge_agent.errors import UserError
from tests.tables.samples import CICFLOWMETER, OWN, START, WUSTL
from train.tables import ColumnMapping, read_table

SEMICOLONS = WUSTL.replace(",", ";").replace("1.5", "1,5")
AS_SAVED = {
    "semicolons and decimal commas": SEMICOLONS,
    "thousands": SEMICOLONS.replace("1370", "1.370"),
    "quoted thousands": WUSTL.replace("1370", '"1,370"'),
    "tabs": WUSTL.replace(",", "\t"),
    "upper case": WUSTL.upper(),
    "title": "Line 4, August" + "," * 13 + "\n\n" + WUSTL,
    "empty rows": WUSTL.replace("\n", "\n\n" + "," * 14 + "\n"),
    "windows": "\ufeff" + WUSTL.replace("\n", "\r\n"),
    "unicode text": WUSTL.replace(",", "\t").encode("utf-16"),
    "gzip under any name": gzip.compress(WUSTL.encode()),
    "spaces": WUSTL.replace(",", " , "),
    "trailing delimiter": WUSTL.replace(",1\n", ",1,\n").replace(",0\n", ",0,\n"),
    "exponents": WUSTL.replace(",6,", ",6E+00,"),
    "floats": WUSTL.replace(",6,", ",6.0,").replace(",0\n", ",0.0\n"),
    **{
        date: WUSTL.replace("2019-08-19 ", date)
        for date in ("19.08.2019 ", "8/19/2019 ", "19 Aug 2019 ", "August 19 2019 ", "2019-08-19T", "8/19/19 ")
    },
    "zone": WUSTL.replace(" 11:00:00", " 01:00:00 pm +02:00"),
}


def content(table):
    return table.flows.tolist(), table.classes.tolist(), table.rejected


@pytest.mark.parametrize("name", AS_SAVED)
def test_tables_as_people_save_them(read, name):
    assert content(read(AS_SAVED[name])) == content(read(WUSTL))


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst", "zip", "parquet"])
def test_containers(read, tmp_path, suffix):
    path = tmp_path / f"table.{suffix}"
    if suffix == "parquet":
        pd.read_csv(io.StringIO(WUSTL), parse_dates=["StartTime"]).to_parquet(path)
    elif suffix == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("__MACOSX/._table.csv", "resource fork")
            archive.writestr("table.csv", WUSTL)
    else:
        compress = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": pa.Codec("zstd").compress}
        path.write_bytes(compress[suffix](WUSTL.encode()))
    assert content(read_table(path)) == content(read(WUSTL))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UserError, match="can't read"):
        read_table(path)


def test_unusable_rows_are_counted_by_cause_and_logged(read, caplog):
    good = OWN.splitlines()[1] + "\n"
    damage = [("192.0.2.1", "plc"), (",502,", ",70000,"), (",5,", ",-5,"), (",5,", ",,"), (",5,", ",5.5,"),
              ("1566212401.5", "1"), ("TCP", "llc"), (",normal", "")]  # fmt: skip
    table = read(OWN + good * 10 + "".join(good.replace(*change) for change in damage))
    assert len(table.flows) == len(table.attack) == len(table.classes) == 12
    assert table.rejected == {
        "src_ip is not an IP address": 1,
        "dest_port is not a port": 1,
        "src_packets is not a count": 3,
        "end gives no duration from 0 to 10 years": 1,
        "proto is not an IP protocol or ARP": 1,
        "the number of fields is not the header's": 1,
    }
    assert "left out 1 of 20 rows" in caplog.text and "'plc'" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (OWN.splitlines()[0], "no rows"),
        ("city,rain\nOslo,3\n", r"'city', 'rain'.*\[columns\]"),
        (WUSTL.replace("SrcBytes", "Other"), "Argus table has no column 'SrcBytes'"),
        (WUSTL.replace("2019-08-19", "01/02/2019"), "'01/02/2019' could be day first.*time_format"),
        (WUSTL.replace("2019-08-19 ", ""), "StartTime is not a date"),
        (SEMICOLONS.replace("1,5", "1,500"), "'1,500' could be.*decimal"),
        (OWN.replace("15662124", "15662124000"), "time_unit"),
        (OWN.replace("15662124", "43696.4"), "spreadsheet's day numbers"),
        (WUSTL.replace(",1.5,", ",n/a,").replace(",6,0,", ",6,,"), "Dur gives no duration"),
        (OWN.replace("normal", '"normal'), "quote that is never closed"),
        (OWN.encode("utf-16-le"), "UTF-8"),
        (OWN.replace("1566212400", "1.57E+09").replace("1566212410", "1.57E+09"), "lost digits"),
        (OWN.replace(".5", "").replace(",", ";").replace("4000", "40.00"), "'40.000' could be.*decimal"),
    ],
)
def test_errors_name_the_file_and_the_cause(read, text, message):
    with pytest.raises(UserError, match=f"table.csv.*{message}"):
        read(text)


def test_settings_resolve_what_is_ambiguous(read):
    assert content(read(SEMICOLONS.replace("1,5", "1,500"), decimal=",")) == content(read(WUSTL))
    american = WUSTL.replace("2019-08-19", "08/09/2019")
    assert read(american, time_format="%m/%d/%Y %H:%M:%S").flows["start"][0] == START - 10 * 86400
    assert read(CICFLOWMETER.replace("19/08", "09/08")).flows["start"][0] == START - 10 * 86400


def test_a_label_in_another_encoding_is_still_an_attack(read):
    table = read(OWN.replace("scan", "web \u2013 xss").encode("cp1252"))
    assert table.classes.tolist() == ["normal", "web \ufffd xss"]


MAPPING = {"start": "when", "time_unit": "ms", "duration": "took", "duration_unit": "ms", "proto": "kind",
           "src_packets": "n", "src_bytes": "size", "byte_layer": "payload", "label": "verdict",
           "normal_labels": ["OK"]}  # fmt: skip
CUSTOM = "when,took,kind,n,size,verdict\n1566212400000,1500,udp,2,100,ok\n1566212410000,0,tcp,1,0,Probe\n"


def test_mapping(read):
    table = read(CUSTOM, **MAPPING)
    assert table.flows[["start", "end", "src_bytes"]].tolist() == [
        (START, START + 1.5, 156),
        (START + 10, START + 10, 40),
    ]
    assert table.classes.tolist() == ["normal", "probe"]


def test_a_mapping_leaves_known_tables_beside_it_alone(read):
    assert content(read(WUSTL, **MAPPING)) == content(read(WUSTL))


def test_a_mapping_amends_a_known_format(read):
    assert content(read(WUSTL.replace("SrcBytes", "Sent"), src_bytes="Sent")) == content(read(WUSTL))


def test_mistakes_in_a_mapping(read):
    with pytest.raises(UserError, match="no column 'octets'"):
        read(CUSTOM, **MAPPING | {"src_bytes": "octets"})
    with pytest.raises(UserError, match="no column 'Truth'"):
        read(WUSTL, label="Truth")
    with pytest.raises(ValidationError, match="source_bytes"):
        ColumnMapping(source_bytes="size")
