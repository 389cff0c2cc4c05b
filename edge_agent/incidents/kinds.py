"""The kinds of incident. One that turns out to be of a higher rank becomes that kind."""

from dataclasses import dataclass

FIRST_SIGNATURE_ID = 9001001


@dataclass(frozen=True, eq=False)
class Kind:
    number: int  # gives the signature id, so it never changes
    name: str
    family: str  # what a subject does of one family within an hour is one incident
    rank: int
    severity: int  # 1 is the highest
    techniques: tuple[str, ...] = ()  # of MITRE ATT&CK for ICS, version 18.1

    @property
    def is_told_by_extent(self) -> bool:
        """Its number of flows is itself news."""
        return self in (*SCANS, PASSWORD_GUESSING, FLOOD) or self.family == "crowd"

    @property
    def signature_id(self) -> int:
        return FIRST_SIGNATURE_ID + self.number


KINDS = (
    NEW_CONTACT := Kind(0, "new_contact", "reach", 0, 3),
    NEW_DEVICE := Kind(1, "new_device", "reach", 1, 3, ("T0864",)),
    PASSWORD_GUESSING := Kind(2, "password_guessing", "reach", 3, 2, ("T0812",)),
    HOST_SWEEP := Kind(3, "host_sweep", "reach", 4, 2, ("T0846",)),
    PORT_SCAN := Kind(4, "port_scan", "reach", 5, 2, ("T0846",)),
    UNUSUAL_VOLUME := Kind(5, "unusual_volume", "volume", 1, 3),
    CREEP := Kind(6, "creep", "volume", 2, 3),
    FLOOD := Kind(7, "flood", "volume", 6, 1, ("T0814",)),
    INTERNET_PROBES := Kind(8, "internet_probes", "crowd", 0, 3, ("T0883",)),
    DISTRIBUTED_FLOOD := Kind(9, "distributed_flood", "crowd", 6, 1, ("T0814",)),
    BORROWED_ADDRESS := Kind(10, "borrowed_address", "claim", 7, 2, ("T0848",)),
    ROGUE_SERVER := Kind(11, "rogue_server", "claim", 8, 1, ("T0830",)),
    ARP_SPOOFING := Kind(12, "arp_spoofing", "claim", 9, 1, ("T0830",)),
    NEW_DOMAIN := Kind(13, "new_domain", "reach", 2, 3),
    UNUSUAL_READ := Kind(14, "unusual_read", "operation", 2, 2),
    REFUSALS := Kind(15, "refusals", "operation", 3, 3),
    BROKEN_RHYTHM := Kind(16, "broken_rhythm", "rhythm", 2, 2),
    FOREIGN_TOPIC := Kind(17, "foreign_topic", "operation", 6, 2),
    UNUSUAL_WRITE := Kind(18, "unusual_write", "operation", 7, 1),
    CONTROL_COMMAND := Kind(19, "control_command", "operation", 8, 1),
)
KIND_NAMED = {kind.name: kind for kind in KINDS}
SCANS = (HOST_SWEEP, PORT_SCAN)
