import pytest

from edge_agent.delivery.sensor import check_sensor_name, default_sensor_name
from edge_agent.errors import UserError


def add_card(sysfs, name, mac, *, physical=True, permanent=True):
    card = sysfs / "class/net" / name
    (card / "device" if physical else card).mkdir(parents=True, exist_ok=True)
    (card / "address").write_text(mac + "\n")
    (card / "addr_assign_type").write_text("0\n" if permanent else "1\n")


def test_clones_differ_and_a_new_bridge_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "pi/#+ one.local")
    add_card(tmp_path / "a", "eth0", "00:00:5e:00:53:01")
    add_card(tmp_path / "b", "eth0", "00:00:5e:00:53:02")
    name = check_sensor_name(default_sensor_name(tmp_path / "a"))
    assert name.startswith("pi-one-")
    assert name != default_sensor_name(tmp_path / "b")
    add_card(tmp_path / "a", "br0", "02:00:00:00:00:09", physical=False, permanent=False)
    assert name == default_sensor_name(tmp_path / "a")


def test_a_board_with_a_random_mac_goes_by_its_serial_number(tmp_path):
    serial = tmp_path / "firmware/devicetree/base/serial-number"
    serial.parent.mkdir(parents=True)
    names = []
    for number, mac in [("1", "02:00:00:00:00:01"), ("1", "02:00:00:00:00:02"), ("2", "02:00:00:00:00:02")]:
        serial.write_text(number + "\0")
        add_card(tmp_path, "eth0", mac, permanent=False)
        names.append(default_sensor_name(tmp_path))
    assert names[0] == names[1] != names[2]


@pytest.mark.parametrize("name", ["", "a/b", "#", "+", "$SYS", "a\n", "a\x1b[2J", "é", "a" * 65])
def test_unsafe_names_are_refused(name):
    with pytest.raises(UserError) as caught:
        check_sensor_name(name)
    assert str(caught.value).isprintable()
