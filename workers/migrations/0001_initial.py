import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import schedulers.clock
import schedulers.models.columns


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("schedulers", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Channel",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=200, unique=True)),
                (
                    "url",
                    models.CharField(
                        help_text="A Slack or Teams webhook's address, jsons://host/path, or any apprise URL. Never shown again.",
                        max_length=2000,
                        verbose_name="URL",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Edition",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("fingerprint", models.CharField(help_text="Of the params that decide the content.", max_length=64)),
                (
                    "content",
                    schedulers.models.columns.JSONText(
                        help_text="The message. Empty until every file is stored.", null=True
                    ),
                ),
                (
                    "execution",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="editions",
                        to="schedulers.schedulerexecution",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="ReportFile",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=255)),
                ("format", models.CharField(max_length=10)),
                ("size", models.BigIntegerField()),
                ("path", models.CharField(max_length=500)),
                ("created_at", models.DateTimeField(db_index=True, default=schedulers.clock.now)),
                (
                    "edition",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="files",
                        to="workers.edition",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.CharField(max_length=64)),
                (
                    "medium",
                    models.CharField(
                        choices=[("email", "Email"), ("inbox", "Inbox"), ("channel", "Channel")], max_length=10
                    ),
                ),
                (
                    "recipient",
                    models.CharField(help_text="An address, a user's name or a channel's name.", max_length=320),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("sent", "Sent"),
                            ("saved", "Saved, not sent"),
                            ("deferred", "Refused for now"),
                            ("failed", "Failed"),
                            ("skipped", "Skipped"),
                        ],
                        default="pending",
                        max_length=10,
                    ),
                ),
                (
                    "detail",
                    models.TextField(blank=True, default="", help_text="Why it was not sent, in the server's words."),
                ),
                ("attempts", models.PositiveIntegerField(default=0)),
                ("message_id", models.CharField(blank=True, default="", max_length=255)),
                ("updated_at", models.DateTimeField(default=schedulers.clock.now)),
                (
                    "execution",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="deliveries",
                        to="schedulers.schedulerexecution",
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "deliveries",
                "ordering": ["id"],
                "default_permissions": (),
                "constraints": [models.UniqueConstraint(fields=("execution", "key"), name="delivery_once")],
            },
        ),
        migrations.CreateModel(
            name="Notification",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("subject", models.CharField(max_length=255)),
                ("message", models.TextField(blank=True)),
                ("figures", schedulers.models.columns.JSONText(default=list)),
                ("url", models.TextField(blank=True, help_text="Where to read more.")),
                ("created_at", models.DateTimeField(db_index=True, default=schedulers.clock.now)),
                ("read_at", models.DateTimeField(null=True)),
                (
                    "edition",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="workers.edition"
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["user", "id"], name="notification_inbox")],
            },
        ),
    ]
