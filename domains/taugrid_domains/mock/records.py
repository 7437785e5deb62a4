"""Mock's records. Fields are in the order in which they are printed."""

from typing import Annotated, Literal

from pydantic import Field
from typing_extensions import TypedDict

from taugrid_domains.kit import Database, Table

Status = Literal["pending", "completed"]


class Task(TypedDict):
    task_id: str
    title: str
    description: Annotated[str | None, Field(default=None)]
    status: Status


class User(TypedDict):
    user_id: str
    name: str
    tasks: list[str]


class Notification(TypedDict):
    notification_id: str
    message: str
    status: Annotated[Literal["unread", "read"], Field(default="unread")]
    task_id: Annotated[str | None, Field(default=None)]


class Mock(Database):
    tasks: Table[Task]
    users: Table[User]
    notifications: Table[Notification]
