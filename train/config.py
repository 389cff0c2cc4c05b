"""The settings of both training stages. configs/train.toml lists them with their defaults."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from edge_agent.errors import UserError
from edge_agent.features.catalog import DEVIATIONS, FEATURES, FLOW_TRAITS, HABIT_TRAITS, deviations_in
from train.tables import ColumnMapping

Width = Annotated[int, Field(ge=1, le=4096)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Fit(Section):
    epochs: PositiveInt = 5
    batch: PositiveInt = 256
    learning_rate: PositiveFloat = 6e-3
    schedule: Literal["one-cycle", "constant"] = "one-cycle"
    patience: PositiveInt = 3
    weight_decay: NonNegativeFloat = 0.03
    context_dropout: float = Field(default=0.03, ge=0, lt=1)
    kl_weight: NonNegativeFloat = 1e-4
    kl_warmup_epochs: NonNegativeFloat = 1.0


class Classify(Section):
    hidden: Width = 64
    flows: PositiveInt = 2_000_000
    epochs: PositiveInt = 10
    batch: PositiveInt = 1024
    weight_decay: NonNegativeFloat = 0.1
    context_dropout: float = Field(default=0.06, ge=0, lt=1)


class Adapt(Section):
    windows: PositiveInt = 100
    imagined_sites: PositiveInt = 100
    epochs: PositiveInt = 10
    updates: PositiveInt = 30
    batch: Annotated[int, Field(ge=2)] = 128
    learning_rate: PositiveFloat = 3e-4
    patience: PositiveInt = 3
    heads: Literal["both", "input", "output", "none"] = "both"
    contrastive_weight: NonNegativeFloat = 1e-3
    balance: Annotated[float, Field(ge=0, le=1)] = 0.5
    margin: NonNegativeFloat = 0.5
    temperature: PositiveFloat = 0.1
    memory: Annotated[int, Field(ge=2, le=16384)] = 512
    wasserstein_weight: NonNegativeFloat = 1e-3
    trim: Annotated[float, Field(ge=0, lt=1)] = 0.0


class Config(Section):
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "mixed", "full"] = "auto"
    scoring: Literal["surprise", "deviations", "published"] = "surprise"
    features: Annotated[tuple[str, ...], Field(min_length=1)] = FEATURES
    steps: Annotated[int, Field(ge=2, le=512)] = 8
    stride: PositiveInt = 4
    imagined_sites: NonNegativeInt = 11_000
    validation_share: Annotated[float, Field(gt=0, le=0.5)] = 0.04
    hidden: Width = 32
    latent: Width = 16
    variational: bool = True
    fit: Fit = Fit()
    classifier: Classify = Classify()
    adapt: Adapt = Adapt()
    columns: ColumnMapping | None = None

    @property
    def is_published(self) -> bool:
        return self.scoring == "published"

    @property
    def kl_weight(self) -> float:
        """A likelihood leaves no choice."""
        return 1.0 if self.scoring == "surprise" else self.fit.kl_weight

    def roles(self) -> tuple[list[str], list[str]]:
        """The features that the network rebuilds, and those that are its context."""
        if unknown := [name for name in self.features if name not in FEATURES]:
            raise UserError(f"unknown features {unknown}; choose from {', '.join(FEATURES)}")
        names = [name for name in FEATURES if name in self.features]
        if self.is_published:
            rebuilt = [name for name in names if name not in FLOW_TRAITS] or names
        elif not (scored := [name for name in names if name in DEVIATIONS] or deviations_in(names)):
            raise UserError('features has no deviation or measure to score; add one, or set scoring = "published"')
        elif self.scoring == "deviations":
            rebuilt = scored
        else:
            rebuilt = [name.removeprefix("odd_") for name in scored] + [name for name in names if name in FLOW_TRAITS]
            names = [name for name in names if name in HABIT_TRAITS]
        return rebuilt, [name for name in names if name not in rebuilt]

    def changed(self, changes: Mapping[str, Any], origin: str = "the settings") -> Config:
        """A checked copy. Keys may be dotted, as "adapt.margin" is, and None leaves a key as it was."""
        content = self.model_dump(exclude_unset=True)
        for key, value in changes.items():
            if "." in key:
                key, inner = key.split(".", 1)
                value = None if value is None else {inner: value}
            if isinstance(value, dict) and isinstance(content.get(key), dict):
                value = content[key] | value
            if value is not None:
                content[key] = value
        try:
            config = Config.model_validate(content)
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(map(str, first["loc"]))
            raise UserError(f"{origin}: {key!r}: {first['msg']}; configs/train.toml lists the keys") from error
        config.roles()
        return config


def load_config(path: Path | None, base: Config | None = None) -> Config:
    """The file's keys on top of `base`, or of the defaults."""
    try:
        content = tomllib.loads(path.read_text("utf-8-sig")) if path else {}
    except (OSError, ValueError) as error:
        raise UserError(f"can't read {path}: {error}; give a TOML file like configs/train.toml") from error
    return (base or Config()).changed(content, str(path))
