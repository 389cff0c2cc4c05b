"""The same two generated flows in every format: a normal Modbus exchange, then an unanswered SYN."""

START = 1566212400  # 2019-08-19 11:00:00 UTC

OWN = """\
start,end,proto,src_ip,src_port,dest_ip,dest_port,src_packets,dest_packets,src_bytes,dest_bytes,label
1566212400,1566212401.5,TCP,192.0.2.1,40000,192.0.2.2,502,5,4,1300,240,normal
1566212410,1566212410,TCP,192.0.2.9,40001,192.0.2.2,23,1,0,60,0,scan
"""
WUSTL = """\
StartTime,LastTime,SrcAddr,DstAddr,Sport,Dport,SrcPkts,DstPkts,DstBytes,SrcBytes,Proto,Dur,sIpId,Traffic,Target
2019-08-19 11:00:10,2019-08-19 11:00:10,192.0.2.9,192.0.2.2,40001,23,1,0,0,74,6,0,7,Scan,1
2019-08-19 11:00:00,2019-08-19 11:00:01,192.0.2.1,192.0.2.2,40000,502,5,4,296,1370,6,1.5,8,normal,0
"""
BINETFLOW = """\
StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,TotPkts,TotBytes,SrcBytes,SrcPkts,Label
2019/08/19 11:00:00.000000,1.5,tcp,192.0.2.1,40000,   ->,192.0.2.2,0x01f6,FSPA_FSPA,9,1666,1370,5,normal
2019/08/19 11:00:10.000000,0.0,tcp,192.0.2.9,40001,   ->,192.0.2.2,23,S_,1,74,74,1,scan
"""
CICFLOWMETER = """\
Src IP,Src Port,Dst IP,Dst Port,Protocol,Timestamp,Flow Duration,Total Fwd Packet,Total Bwd packets,\
Total Length of Fwd Packet,Total Length of Bwd Packet,Fwd Header Length,Bwd Header Length,\
FIN Flag Count,SYN Flag Count,RST Flag Count,Idle Max,Label
192.0.2.1,40000,192.0.2.2,502,6,19/08/2019 11:00:00 AM,1500000,5,4,1040.0,32.0,160,128,2,2,0,0.0,Benign
192.0.2.9,40001,192.0.2.2,23,6,19/08/2019 11:00:10 AM,0,1,0,0.0,0.0,40,0,0,1,0,0.0,Scan
"""
TON_IOT = """\
\ufeffts,src_ip,src_port,dst_ip,dst_port,proto,duration,src_bytes,dst_bytes,conn_state,\
src_pkts,src_ip_bytes,dst_pkts,dst_ip_bytes,label,type
1566212400,192.0.2.1,40000,192.0.2.2,502,tcp,1.5,1040,32,SF,5,1300,4,240,0,normal
1566212410,192.0.2.9,40001,192.0.2.2,23,tcp,0,0,0,S0,1,60,0,0,1,scan
"""
_ZEEK = """\
ts|id.orig_h|id.orig_p|id.resp_h|id.resp_p|proto|duration|conn_state|history|\
orig_pkts|orig_ip_bytes|resp_pkts|resp_ip_bytes|tunnel_parents~label~detailed-label
1566212400.000000|192.0.2.1|40000|192.0.2.2|502|tcp|1.500000|SF|ShADadFf|5|1300|4|240|-~benign~-
1566212410.000000|192.0.2.9|40001|192.0.2.2|23|tcp|-|S0|S|1|60|0|0|(empty)~Malicious~Scan
"""
IOT23 = "#separator \\x09\n#path\tconn\n#fields\t" + _ZEEK.replace("|", "\t").replace("~", "   ") + "#close\t2019\n"
IOT23_TABS = IOT23.replace("   ", "\t")
IOT23_BARS = _ZEEK.replace("Malicious~Scan", "Malicious   Scan~").replace("~", "|")

WITH_FLAGS = {"binetflow": BINETFLOW, "cicflowmeter": CICFLOWMETER, "ton-iot": TON_IOT, "iot-23": IOT23,
              "iot-23-tabs": IOT23_TABS, "iot-23-bars": IOT23_BARS}  # fmt: skip
ALL = {"own": OWN, "wustl": WUSTL} | WITH_FLAGS
