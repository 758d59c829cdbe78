"""The result types of the example chains."""

from pydantic import BaseModel, Field


class People(BaseModel):
    """The people whom a text names."""

    names: list[str] = Field(description="Full names, in order of appearance")
