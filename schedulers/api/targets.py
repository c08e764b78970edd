"""What a scheduler can run."""

from schedulers.api.definitions import Collection
from schedulers.models import Reminder, Report, Worker

urlpatterns = [
    *Collection("workers", Worker, example={"name": "greet", "command": ["echo", "hello"]}).routes(),
    *Collection("reports", Report, example={"name": "sales", "controller": "SalesReport"}).routes(),
    *Collection("reminders", Reminder, example={"name": "timesheets", "message": "Timesheets are due."}).routes(),
]
