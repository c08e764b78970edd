from workers.models.alert import Alert, AlertRule, Failure, Incident
from workers.models.channel import Channel
from workers.models.delivery import Delivery
from workers.models.edition import Edition, ReportFile
from workers.models.notification import Notification

__all__ = ["Alert", "AlertRule", "Channel", "Delivery", "Edition", "Failure", "Incident", "Notification", "ReportFile"]
