import json
from math import floor

from django import template
from django.conf import settings
from django.forms import BaseForm, BoundField
from django.templatetags.static import static
from django.urls import reverse
from django.utils.html import format_html, format_html_join
from django.utils.safestring import mark_safe

from schedulers import db
from schedulers.admin import markup, navigation
from schedulers.models import SchedulerExecution
from schedulers.operations import deleted
from schedulers.text import wording

register = template.Library()

for _filter in (markup.when, markup.ago, wording.stamp, wording.span, markup.badge, wording.counted):
    register.filter(_filter)


@register.filter
def pretty(value: object) -> str:
    return db.storable(json.dumps(value, indent=2, ensure_ascii=False, default=str), 300_000)


@register.filter
def thousands(number: int) -> str:
    return f"{number:,}"


@register.simple_tag(takes_context=True)
def page(context: template.RequestContext, name: str, *args: object) -> str:
    """The address of one of onbeat's pages, such as "scheduler_detail", on the admin site that is being shown."""
    match = context.request.resolver_match
    return reverse(f"admin:schedulers_{name}", args=args, current_app=match.namespace if match else None)


@register.simple_tag(takes_context=True)
def onbeat_sections(context: template.RequestContext) -> dict[str, list[navigation.Link]]:
    return navigation.sections(context.request, context.get("available_apps") or [])


@register.simple_tag
def sending_script() -> str:
    script = '<script src="{}" data-cookie="{}" defer></script>'
    return format_html(script, static("onbeat/sending.js"), settings.CSRF_COOKIE_NAME)


@register.filter
def compact(value: object) -> str:
    return db.storable(json.dumps(value, ensure_ascii=False, default=str), 2000)


@register.filter
def percent(share: float | None) -> str:
    # Rounded down, so that one failure is never shown as 100%.
    return "" if share is None else f"{floor(round(share * 1000, 6)) / 10:g}%"


@register.filter
def with_code(sentence: str) -> str:
    """Text between backquotes is shown as code."""
    parts = enumerate(sentence.split("`"))
    return format_html_join(
        "", "{}", ([format_html("<code>{}</code>", part) if odd % 2 else part] for odd, part in parts)
    )


@register.filter
def with_returns(output: str) -> str:
    """A browser reads a bare carriage return as a line feed."""
    return format_html_join(mark_safe("&#13;"), "{}", ([part] for part in output.split("\r")))


@register.filter
def named(form: BaseForm, names: str) -> list[BoundField]:
    return [form[name] for name in names.split()]


@register.filter
def scheduler_name(execution: SchedulerExecution) -> str:
    deleted.fill_in([execution])
    return str(execution.scheduler or deleted.NONE)


@register.filter
def remark(execution: SchedulerExecution) -> str:
    """Why it failed, was skipped or cancelled, or still waits."""
    if execution.phase == "suspended":
        return f"Waiting for {execution.waiting_for}"
    if (execution.phase, execution.state) == ("backoff", "pending"):
        return "Snoozed."
    if execution.phase == "turn" and execution.key_value is not None:
        return f"Waiting under the key {execution.key_value}."
    if execution.phase not in (None, "running"):
        waits = SchedulerExecution.describe_wait(execution.phase, execution.queue)
        return f"{waits}. {execution.failed_reason or ''}".strip()
    reasons = {
        "failed": execution.failed_reason,
        "skipped": execution.skip_reason,
        "cancelled": execution.cancel_reason,
    }
    retried = (
        f"Succeeded at attempt {execution.attempt}." if execution.state == "succeeded" and execution.attempt > 1 else ""
    )
    return reasons.get(execution.state) or retried
