"""What the inventory stores, and what it says of each flow."""

import numpy as np

GROUP = np.uint64(1)  # the device id of every broadcast and multicast destination

UNCONFIRMED, PRESENT, SILENT = range(3)  # an unconfirmed address may be forged, or one that nobody has
DEVICE = np.dtype(
    [
        ("key", "u8"),  # its id
        ("hi", "u8"),  # its latest address, IPv4 if it has one
        ("lo", "u8"),
        ("mac", "u8"),  # 0 unless it is on the sensor's link
        ("flows", "u8"),
        ("first_seen", "f8"),
        ("last_seen", "f8"),
        ("met", "f8"),  # these four are by the link's clock
        ("heard", "f8"),
        ("pause", "f4"),  # its longest usual silence
        ("odd_pause", "f4"),  # a longer one, which becomes usual if it happens again
        ("sightings", "u4"),
        ("vlan", "u2"),
        ("state", "u1"),
    ],
    align=True,
)
ADDRESS = np.dtype(
    [
        ("key", "u8"),
        ("device", "u8"),
        ("hi", "u8"),
        ("lo", "u8"),
        ("mac", "u8"),  # of the card that holds it, or 0
        ("other_mac", "u8"),  # a second card that has carried it from the start, as in a bond or a standby router
        ("heard", "f8"),  # from `mac`, by the link's clock
        ("vlan", "u2"),
    ],
    align=True,
)
CARD = np.dtype(
    [
        ("key", "u8"),  # the MAC address
        ("device", "u8"),  # or 0
        ("moved", "f8"),  # when its device last changed address
        ("carried", "u8"),  # the latest address of another card's that it has sent from
        ("carries", "u1"),  # how many such there were
        ("is_shared", "?"),  # a router, bridge or proxy: it doesn't tell which device a packet is from
        ("uses_dhcp", "?"),
    ],
    align=True,
)
NETWORK = np.dtype([("key", "u8"), ("partner", "u8"), ("partners", "u4"), ("is_home", "?")], align=True)

# What is wrong with the address at one end of a flow.
HONEST, SWAPPED, TAKEN, BORROWED, FALSE_CLAIM = range(5)
# A latecomer was not among the devices that the agent met when it began.
END = np.dtype([("device", "u8"), ("is_outside", "?"), ("is_latecomer", "?"), ("claim", "u1")], align=True)

NEW, BACK, GONE = range(3)
CHANGE = np.dtype([("time", "f8"), ("what", "u1"), ("device", DEVICE)], align=True)

# The link's clock stands still while nothing at all is heard, so a blind link silences nobody.
CLOCK = np.dtype([(name, "f8") for name in ("time", "link", "next_roll_call", "settling")] + [("changes", "i8")])
