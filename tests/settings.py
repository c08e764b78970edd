"""The standalone settings, on a scratch home and the database that TEST_DATABASE_URL names."""

import atexit
import os
import shutil
import tempfile

for name in [name for name in os.environ if name.startswith("ONBEAT_") or name in ("EMAIL_URL", "SECRET_KEY")]:
    del os.environ[name]
os.environ["ONBEAT_HOME"] = tempfile.mkdtemp(prefix="onbeat-test-")
os.environ["DATABASE_URL"] = os.environ.get("TEST_DATABASE_URL", "")
os.environ["CELERY_BROKER_URL"] = "memory://"
atexit.register(shutil.rmtree, os.environ["ONBEAT_HOME"], ignore_errors=True)

from scheduler_project.settings import *  # noqa: E402, F403
from scheduler_project.settings import DATABASES, LOGGING, ONBEAT_HOME  # noqa: E402

database = DATABASES["default"]
if "sqlite" in database["ENGINE"]:
    # A file, so that threads share it as processes do.
    database["TEST"] = {"NAME": str(ONBEAT_HOME / "test.sqlite3")}
else:
    database["TEST"] = {"NAME": f"onbeat_test_{os.getpid()}"}
if "mysql" in database["ENGINE"]:
    database["TEST"]["CHARSET"] = "utf8mb4"

LOGGING["root"]["handlers"] = []
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
WHITENOISE_AUTOREFRESH = True
