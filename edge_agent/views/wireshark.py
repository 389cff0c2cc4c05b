"""The Wireshark display filter that finds an incident's packets. Only parsed values go into it."""

import ipaddress
import math


def display_filter(role: str, address: str, start: float, end: float) -> str:
    """Traffic to and from a source, or to a victim, between two epoch times."""
    period = f"frame.time_epoch >= {math.floor(start)} && frame.time_epoch <= {math.floor(end) + 1}"
    try:
        ip = ipaddress.ip_address(address.partition("%")[0])
    except ValueError:
        return period
    field, arp_field = ("dst", "dst") if role == "victim" else ("addr", "src")
    if ip.version == 6:
        return f"ipv6.{field} == {ip} && {period}"
    return f"(ip.{field} == {ip} || arp.{arp_field}.proto_ipv4 == {ip}) && {period}"
