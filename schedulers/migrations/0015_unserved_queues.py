from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("schedulers", "0014_vacuum_options"),
    ]

    operations = [
        migrations.CreateModel(
            name="UnservedQueue",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100, unique=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
    ]
