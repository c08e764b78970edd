"""The standalone service's settings, from environment variables."""

import os
from typing import Any

from scheduler_project import address, broker_urls, databases, home, logs, mail, storage
from scheduler_project.variables import from_url

# Each ONBEAT_ variable is the setting of the same name.
globals().update({name: value for name, value in os.environ.items() if name.startswith("ONBEAT_") and value})
ONBEAT_HOME = home.locate()
if (ONBEAT_HOME / "demo").is_dir():
    ONBEAT_MODULES = os.environ.get("ONBEAT_MODULES", "") + ",scheduler_project.demo.jobs"
ONBEAT_INBOX_LOGIN = True
_base = from_url("ONBEAT_BASE_URL", address.base)
_host = str(_base.hostname)
ONBEAT_BASE_URL = _base.geturl()

DEBUG = False
SECRET_KEY = os.environ.get("SECRET_KEY") or home.secret_key(ONBEAT_HOME)
ALLOWED_HOSTS = [*(os.environ.get("ALLOWED_HOSTS") or "localhost,127.0.0.1,[::1]").replace(",", " ").split(), _host]
CSRF_TRUSTED_ORIGINS = [f"{_base.scheme}://{_base.netloc}"]
if _base.scheme == "https":
    # A proxy terminates TLS, and sets X-Forwarded-Proto.
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    # Only browsers are redirected: probes come from inside, and a client would repeat a POST as a GET.
    SECURE_REDIRECT_EXEMPT = [r"^(?!$|admin|docs)"]
    SECURE_HSTS_SECONDS = 365 * 86400
    # These two would bind the domain's other hosts to TLS, which is not for one service to decide.
    SILENCED_SYSTEM_CHECKS = ["security.W005", "security.W021"]

INSTALLED_APPS = [
    "scheduler_project",
    "workers",
    "schedulers",
    "django_celery_beat",
    "scheduler_project.apps.AdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
]
MIDDLEWARE = [
    "scheduler_project.probes.under_any_host_name",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "schedulers.throttling.LoginThrottle",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
ROOT_URLCONF = "scheduler_project.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]
LOGIN_URL = "admin:login"

DATABASES = {"default": from_url("DATABASE_URL", lambda url: databases.configure(url, ONBEAT_HOME))}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

USE_I18N = False
USE_TZ = True
TIME_ZONE = "UTC"

STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True
MEDIA_ROOT = ONBEAT_HOME / "files"
ONBEAT_STORAGE = "default"
STORAGES = from_url("ONBEAT_FILES_URL", storage.configure)

EMAIL_FILE_PATH = ONBEAT_HOME / "mail"
globals().update(from_url("EMAIL_URL", mail.configure))
EMAIL_TIMEOUT = 30
DEFAULT_FROM_EMAIL = os.environ.get("DEFAULT_FROM_EMAIL") or f"onbeat@{_host if _host[-1].isalpha() else 'localhost'}"

EMBEDDED_BROKER = None if os.environ.get("CELERY_BROKER_URL") else home.broker_socket(ONBEAT_HOME)
_broker = from_url("CELERY_BROKER_URL", broker_urls.read)
CELERY_BROKER_URL = _broker.url or f"redis+socket://{EMBEDDED_BROKER}"
# Celery prefers the variable CELERY_BROKER_URL to the setting, but prefers these two to both.
CELERY_BROKER_READ_URL = CELERY_BROKER_WRITE_URL = _broker.url or None
CELERY_BROKER_USE_SSL = _broker.tls
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_BROKER_CONNECTION_RETRY_ON_STARTUP = True
CELERY_BROKER_CHANNEL_ERROR_RETRY = True
# With these, a Celery worker drops a frozen or vanished broker's connection within about half a minute.
CELERY_BROKER_HEARTBEAT = 10
CELERY_BROKER_TRANSPORT_OPTIONS: dict[str, object] = {
    "socket_timeout": 10,
    "socket_connect_timeout": 5,
    "health_check_interval": 10,
}
CELERY_BROKER_TRANSPORT_OPTIONS |= _broker.transport_options
CELERY_BEAT_SCHEDULER = "schedulers.beat:BeatScheduler"
CELERY_DB_REUSE_MAX = 1_000_000
# Only a chord needs a result backend. With no expiry, beat adds no task to clear results.
_results = from_url("CELERY_RESULT_BACKEND", broker_urls.read)
CELERY_RESULT_BACKEND = _results.url or None
CELERY_REDIS_BACKEND_USE_SSL = _results.tls
CELERY_RESULT_BACKEND_TRANSPORT_OPTIONS = _results.transport_options
CELERY_RESULT_EXPIRES = 86400 if CELERY_RESULT_BACKEND else None
CELERY_WORKER_CANCEL_LONG_RUNNING_TASKS_ON_CONNECTION_LOSS = False
CELERY_WORKER_DISABLE_PREFETCH = CELERY_BROKER_URL.startswith(("redis", "sentinel"))
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_WORKER_REDIRECT_STDOUTS = False

# Read by Django 6. With no list of queues, a task may name any.
TASKS = {"default": {"BACKEND": "workers.backends.TaskBackend", "QUEUES": []}}

LOGGING: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"lines": {"()": logs.formatter(os.environ.get("ONBEAT_LOG_FORMAT") or "text")}},
    "filters": {
        "unhealthy": {"()": "scheduler_project.logs.NotHealthProbe"},
        "brief": {"()": "scheduler_project.logs.WithoutTraceback"},
        "quiet": {"()": "scheduler_project.logs.QuietInScripts"},
    },
    "handlers": {
        "console": {
            "class": "logging.StreamHandler",
            "stream": "ext://sys.stdout",
            "formatter": "lines",
            "filters": ["quiet"],
        }
    },
    "root": {"handlers": ["console"], "level": "WARNING"},
    "loggers": {
        "onbeat": {"level": logs.level(os.environ.get("ONBEAT_LOG_LEVEL") or "INFO")},
        "django": {"handlers": [], "level": "ERROR"},
        "django.request": {"filters": ["unhealthy"]},
        "django.security.DisallowedHost": {"filters": ["brief"]},
        "celery": {"level": "WARNING"},
    },
}
