"""The demo's sites, devices, habits and incidents."""

from typing import NamedTuple


class Device(NamedTuple):
    number: int  # the end of its address
    vendor: str
    role: str


class Habit(NamedTuple):
    source: str
    peer: str  # a device, or an address outside the site
    proto: str
    port: int
    flows: int
    operation: str = ""


class Plot(NamedTuple):
    kind: str
    severity: int
    habit: Habit
    feature: str
    observed: int
    expected: int
    words: str


SITES = {"bottling": 6, "boiler-house": 2, "cold-store": 4, "packing": 5, "pump-station": 5, "warehouse": 2}
CONDITIONS = {"pump-station-4": "offline", "cold-store-3": "blind", "warehouse-2": "learning"}

DEVICES = {
    "router": Device(1, "Example Networks", "network service"),
    "broker": Device(10, "Example Computers", "broker"),
    "historian": Device(11, "Example Computers", "server"),
    "plc-1": Device(21, "Example Controls", "controller"),
    "plc-2": Device(22, "Example Controls", "controller"),
    "drive-1": Device(25, "Example Drives", "controller"),
    "hmi": Device(30, "Example Controls", "master"),
    "engineering": Device(35, "Example Computers", "master"),
    "meter-1": Device(41, "Example Meters", "sensor"),
    "meter-2": Device(42, "Example Meters", "sensor"),
    "camera": Device(50, "Example Optics", "camera"),
    "recorder": Device(51, "Example Optics", "server"),
}

HABITS = (
    Habit("hmi", "plc-1", "TCP", 502, 86_400, "read holding registers 0 to 39"),
    Habit("hmi", "plc-2", "TCP", 502, 86_200, "read holding registers 0 to 11"),
    Habit("hmi", "broker", "TCP", 1883, 2900, "subscribe to plant/#"),
    Habit("hmi", "router", "UDP", 123, 340),
    Habit("historian", "plc-1", "TCP", 502, 17_300, "read input registers 0 to 63"),
    Habit("historian", "broker", "TCP", 1883, 2900, "subscribe to plant/#"),
    Habit("plc-1", "drive-1", "TCP", 502, 43_000, "write register 8"),
    Habit("engineering", "plc-2", "TCP", 502, 45, "read holding registers 0 to 11"),
    Habit("engineering", "historian", "TCP", 443, 610),
    Habit("engineering", "router", "UDP", 53, 1800),
    Habit("meter-1", "broker", "TCP", 1883, 8600, "publish to plant/meter-1/power"),
    Habit("meter-2", "broker", "TCP", 1883, 8600, "publish to plant/meter-2/power"),
    Habit("recorder", "camera", "TCP", 554, 2900),
    Habit("camera", "router", "UDP", 53, 720),
    Habit("camera", "router", "UDP", 123, 96),
    Habit("camera", "203.0.113.80", "TCP", 443, 24),
    Habit("router", "203.0.113.53", "UDP", 53, 2400),
)

PLOTS = (
    Plot("port_scan", 2, Habit("camera", "plc-1", "TCP", 502, 1000), "ports_contacted", 1000, 3,
         "tried 1,000 ports on {peer} in 12 s: 22, 23, 102, 502, ..."),
    Plot("unusual_write", 1, Habit("engineering", "plc-1", "TCP", 502, 3, "write register 17"), "first_operation", 1, 0,
         "wrote register 17 of {peer} for the first time"),
    Plot("unusual_volume", 3, Habit("historian", "198.51.100.24", "TCP", 443, 4), "bytes_sent", 48_000_000, 210_000,
         "sent 48 MB to {peer} on TCP port 443; usually at most 210 kB"),
    Plot("password_guessing", 2, Habit("recorder", "router", "TCP", 22, 340), "connections", 340, 2,
         "opened 340 short connections to {peer} on TCP port 22 in 5 min"),
    Plot("new_contact", 3, Habit("meter-2", "198.51.100.7", "UDP", 123, 6), "first_peer", 1, 0,
         "contacted {peer} on UDP port 123 for the first time"),
    Plot("flood", 1, Habit("meter-1", "broker", "TCP", 1883, 18_400), "connections", 18_400, 12,
         "opened 18,400 connections to {peer} on TCP port 1883 in 1 min; usually at most 12"),
    Plot("creep", 3, Habit("camera", "router", "UDP", 53, 2100), "bytes_sent", 930, 80,
         "sends ever larger queries to {peer} on UDP port 53: now 930 bytes, at first 80"),
)  # fmt: skip
