"""The shop's onbeat handlers."""

from orders.models import Customer
from orders.tasks import restock
from workers import Job, handler


@handler("count-customers")
def count_customers(job: Job) -> int:
    restock.delay("receipt paper")
    return Customer.objects.count()
