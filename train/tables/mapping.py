"""The user's description of a table: which column holds what, and in which units."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

Unit = Literal["s", "ms", "us", "ns"]
NORMAL_LABELS = ("0", "normal", "benign", "false", "no")
PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


class Conventions(BaseModel):
    """How a table writes its values."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    time_format: str | None = Field(default=None, description="strptime pattern of start and end, if they are dates")
    time_unit: Unit = Field(default="s", description="unit of start and end, if they are numbers")
    duration_unit: Unit = "s"
    byte_layer: Literal["ip", "ethernet", "payload"] = Field(default="ip", description="what the byte counts include")
    decimal: Literal[".", ","] | None = Field(default=None, description="decimal mark, if the numbers leave it open")
    normal_labels: tuple[str, ...] = Field(
        default=NORMAL_LABELS, description="labels of normal rows; if only these are given, the others are attacks"
    )
    attack_labels: tuple[str, ...] = Field(default=(), description="labels of attacks, beside the well-known ones")


class ColumnMapping(Conventions):
    """Column names by what they hold. On a table of a known format, the keys that are set amend that format."""

    start: str | None = None
    end: str | None = None
    duration: str | None = None
    proto: str | None = None
    src_ip: str | None = None
    src_port: str | None = None
    dest_ip: str | None = None
    dest_port: str | None = None
    src_packets: str | None = None
    dest_packets: str | None = None
    total_packets: str | None = None
    src_bytes: str | None = None
    dest_bytes: str | None = None
    total_bytes: str | None = None
    src_mac: str | None = None
    dest_mac: str | None = None
    src_flags: str | None = None
    dest_flags: str | None = None
    label: str | None = None
    attack_class: str | None = None

    def columns(self) -> dict[str, str]:
        return self.model_dump(exclude=set(Conventions.model_fields), exclude_none=True)

    def describes_a_table(self) -> bool:
        return bool(self.src_packets and self.src_bytes)

    def conventions(self) -> dict[str, object]:
        """Only those that the user set, so that a format's own stay in force."""
        return self.model_dump(include=set(Conventions.model_fields), exclude_unset=True)
