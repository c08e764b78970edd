from django.apps import AppConfig


class SchedulersConfig(AppConfig):
    name = "schedulers"
    verbose_name = "onbeat"
    default_auto_field = "django.db.models.BigAutoField"
