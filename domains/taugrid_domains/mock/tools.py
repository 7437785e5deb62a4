"""Mock's tools, and the setup actions and assertions for its tasks."""

from taugrid_domains.kit import Toolkit, common_tools
from taugrid_domains.kit.editions import OBJECTS_VALIDATED
from taugrid_domains.kit.unchecked import define_model, validate_fields
from taugrid_domains.mock.records import Mock, Notification, Status, Task, User

NO_USER = "User {id} not found"
NO_TASK = "Task {id} not found"
NO_NOTIFICATION = "Notification {id} not found"
_TASK_MODEL = define_model("Task", Task.__annotations__)

agent = Toolkit()
user = Toolkit()
agent.add(common_tools.transfer_to_human_agents, "generic")


@agent.read
def get_users(db: Mock) -> list[User]:
    """List everyone, with the ids of their tasks."""
    return list(db.users.values())


@agent.write
def create_task(db: Mock, user_id: str, title: str, description: str | None = None) -> Task:
    """Put a pending task on someone's list."""
    task_id = f"task_{len(db.tasks) + 1}"
    owner = db.users.require(user_id, NO_USER)
    task = Task(task_id=task_id, title=title, description=description, status="pending")
    db.tasks[task_id] = validate_fields(_TASK_MODEL, task) if db.has(OBJECTS_VALIDATED) else task
    owner["tasks"].append(task_id)
    return db.tasks[task_id]


@agent.write
def update_task_status(db: Mock, task_id: str, status: Status) -> Task:
    """Mark a task as pending or completed."""
    task = db.tasks.require(task_id, NO_TASK)
    task["status"] = status
    return task


@agent.helper
def assert_number_of_tasks(db: Mock, user_id: str, expected_number: int) -> bool:
    return len(db.users.require(user_id, NO_USER)["tasks"]) == expected_number


@agent.helper
def assert_task_status(db: Mock, task_id: str, expected_status: str) -> bool:
    return db.tasks.require(task_id, NO_TASK)["status"] == expected_status


@user.read
def check_notifications(db: Mock) -> list[Notification]:
    """List your notifications, read and unread."""
    return list(db.notifications.values())


@user.write
def dismiss_notification(db: Mock, notification_id: str) -> str:
    """Mark a notification as read."""
    db.notifications.require(notification_id, NO_NOTIFICATION)["status"] = "read"
    return f"Notification {notification_id} dismissed"


@user.helper
def add_notification(db: Mock, notification_id: str, message: str, task_id: str | None = None) -> None:
    db.notifications[notification_id] = Notification(
        notification_id=notification_id, message=message, status="unread", task_id=task_id
    )


@user.helper
def assert_notification_status(db: Mock, notification_id: str, expected_status: str) -> bool:
    return db.notifications.require(notification_id, NO_NOTIFICATION)["status"] == expected_status
