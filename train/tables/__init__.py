"""Flow tables from other tools and public data sets, as flow records with their labels."""

from train.tables.mapping import ColumnMapping
from train.tables.reader import LabelledFlows, read_table

__all__ = ["ColumnMapping", "LabelledFlows", "read_table"]
