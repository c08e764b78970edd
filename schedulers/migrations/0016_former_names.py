from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("schedulers", "0015_unserved_queues"),
    ]

    operations = [
        migrations.CreateModel(
            name="FormerName",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("kind", models.CharField(help_text="The name of the model.", max_length=30)),
                ("name", models.CharField(db_index=True, max_length=200)),
                ("object_id", models.BigIntegerField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
    ]
