"""An error as RFC 9457 describes it."""

from pydantic import BaseModel, Field


class Problem(BaseModel):
    """Why a request was refused."""

    status: int
    title: str
    code: str = Field(description="A stable name for the kind of error.")
    detail: str = Field(description="The cause and the cure.")
    pointer: str | None = Field(None, description="A JSON pointer to the input at fault, where one is.")
