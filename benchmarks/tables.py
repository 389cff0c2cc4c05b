"""A generated table of WUSTL-IIoT-2021's size and columns, for timing the way from a table to training windows."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

ROWS = 1_200_000
COLUMNS = (
    "StartTime,LastTime,SrcAddr,DstAddr,Mean,Sport,Dport,SrcPkts,DstPkts,TotPkts,DstBytes,SrcBytes,TotBytes,SrcLoad,"
    "DstLoad,Load,SrcRate,DstRate,Rate,SrcLoss,DstLoss,Loss,pLoss,SrcJitter,DstJitter,SIntPkt,DIntPkt,Proto,Dur,TcpRtt,"
    "IdleTime,Sum,Min,Max,sDSb,sTtl,dTtl,sIpId,dIpId,SAppBytes,DAppBytes,TotAppByte,SynAck,RunTime,sTos,SrcJitAct,"
    "DstJitAct,Traffic,Target"
)
_CHUNK = 100_000
_HOSTS = np.array([f"192.168.0.{host}" for host in range(2, 34)])


def _chunk(random: np.random.Generator, size: int) -> pa.Table:
    """Modbus polling over seven hours, unsorted, with 7% of unanswered flood among it."""
    attack = random.random(size) < 0.07
    start = np.datetime64("2019-08-19T09:00:00") + random.integers(7 * 3600, size=size)
    duration = random.exponential(np.where(attack, 2, 0.05)).round(6)
    sent, received = random.integers(4, 12, size), np.where(attack, 0, random.integers(4, 10, size))
    columns = {
        "StartTime": start, "LastTime": start + duration.astype(int), "Dur": duration, "Proto": np.full(size, 6),
        "SrcAddr": random.choice(_HOSTS, size), "Sport": random.integers(1024, 65536, size),
        "DstAddr": random.choice(_HOSTS[:4], size), "Dport": np.where(attack, 80, 502),
        "SrcPkts": sent, "DstPkts": received, "TotPkts": sent + received,
        "SrcBytes": sent * 66, "DstBytes": received * 64, "TotBytes": sent * 66 + received * 64,
        "Traffic": np.where(attack, "DoS", "normal"), "Target": attack.astype(int),
    }  # fmt: skip
    filler = random.uniform(0, 1000, size).round(2)  # brings the file to about the real one's 410 MB
    return pa.table({name: columns.get(name, filler) for name in COLUMNS.split(",")})


def generate(path: Path, rows: int = ROWS) -> None:
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        file.write(f"{COLUMNS}\n".encode())
        for done in range(0, rows, _CHUNK):
            options = pa.csv.WriteOptions(include_header=False, quoting_style="none")
            pa.csv.write_csv(_chunk(random, min(_CHUNK, rows - done)), file, options)
