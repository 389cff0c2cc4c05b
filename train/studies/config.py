"""A study's settings, from a TOML file whose `study` key says which kind it is."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from edge_agent.errors import UserError

Share = Annotated[float, Field(gt=0, lt=1)]
Seeds = Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


def load_study[Study: BaseModel](path: Path, kinds: Mapping[str, type[Study]]) -> Study:
    """`kinds` gives the config class for each value of `study`."""
    try:
        content = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UserError(f"can't read {path}: {error}; give a TOML file like those in configs/") from error
    if str(content.get("study")) not in kinds:
        raise UserError(f"{path}: study is {content.get('study')!r}; set it to one of {', '.join(kinds)}")
    try:
        return kinds[content["study"]].model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(f"{path}: {'.'.join(map(str, first['loc']))!r}: {first['msg']}; correct that key") from error
