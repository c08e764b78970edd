"""What an alert says."""

from dataclasses import replace

from django.db.models import Count, QuerySet

from schedulers.process.log import one_line
from schedulers.text.wording import full_time
from workers.alerts import approvals
from workers.delivery.links import to_page
from workers.delivery.message import Link, Message
from workers.models import Alert, AlertRule, Incident

Event, Kind = AlertRule.Event, Incident.Kind

LISTED = 20
FOOTER = "An alert from onbeat. Each incident is reported once."
REMEDIES: dict[str, str] = {
    Kind.FAILING: "Read the log with `onbeat logs {0.execution_id}`, fix the cause, and retry the dead letter.",
    Kind.RUNNING_TOO_LONG: "If it hangs, stop it with `onbeat cancel {0.execution_id}`.",
    Kind.NO_SUCCESS: "`onbeat why {0.scheduler_id}` says what holds it up.",
    Kind.CRASH_LOOP: "It is restarted with growing delays. Its log says why it ends.",
    Kind.LOSING_SLOTS: "`onbeat why {0.scheduler_id}` says what holds it up.",
    Kind.FAILING_CHORE: "That process's log has the traceback.",
    Kind.BEAT_SILENT: "Start `onbeat beat`, or restart the one that hangs.",
}


def message(alerts: QuerySet[Alert], oldest: Alert) -> Message:
    alike = Alert.objects.filter(incident=oldest.incident_id, step_id=oldest.step_id, user=oldest.user_id)
    mailed_too = oldest.medium == Alert.Medium.EMAIL and oldest.user_id and alike.filter(medium="inbox").exists()
    content = approvals.message(alerts) if oldest.step_id else _content(alerts)
    return replace(content, inbox_url=to_page("onbeat:inbox") if mailed_too else "")


def _content(alerts: QuerySet[Alert]) -> Message:
    """One alert in full, or a digest whose length does not grow with their number."""
    counts = dict(alerts.order_by().values_list("event").annotate(count=Count("pk")))
    # An incident is listed once, even if it has both a `failed` and a `failures_in_a_row` alert.
    listed = {
        (alert.incident_id, alert.event == Event.RECOVERED): alert
        for event in sorted(counts, key=lambda event: (event == Event.RECOVERED, counts[event]))
        for alert in alerts.filter(event=event).select_related("incident")[: LISTED + 1]
    }
    if len(listed) == 1:
        return _single(*listed.values())
    total = sum(counts.values())
    lines = [f"- {headline(alert)}. {_detail(alert, 200)}".strip() for alert in list(listed.values())[:LISTED]]
    if len(listed) > LISTED:
        lines.append(f"… and {total - LISTED:,} more.")
    summary = ", ".join(f"{counts[event]:,} {event.label.lower()}" for event in Event if event in counts)
    links = _links("See all incidents", "admin:workers_incident_changelist")
    return Message(f"[onbeat] {total:,} alerts: {summary}", "\n".join(lines), links=links, footer=FOOTER)


def headline(alert: Alert) -> str:
    incident = _incident(alert)
    name = one_line(incident.subject)
    if alert.event == Event.RECOVERED:
        return "Beat is ticking again" if incident.kind == Kind.BEAT_SILENT else f"{name} has recovered"
    match incident.kind:
        case Kind.FAILING if incident.count > 1:
            return f"{name} has failed {incident.count:,} times in a row"
        case Kind.FAILING:
            return f"{name} has failed"
        case Kind.RUNNING_TOO_LONG:
            return f"{name} is running too long"
        case Kind.NO_SUCCESS:
            return f"{name} has not succeeded in time"
        case Kind.CRASH_LOOP:
            return f"{name} is in a crash loop"
        case Kind.LOSING_SLOTS:
            return f"{name} is losing slots"
        case Kind.FAILING_CHORE:
            return f"{name} keeps failing"
    return "Beat is silent"


def _single(alert: Alert) -> Message:
    incident = _incident(alert)
    parts = [_detail(alert, 2000), f"It began at {full_time(incident.opened_at)}."]
    if incident.closed_at:
        parts[-1] += f" It ended at {full_time(incident.closed_at)}. {incident.ending}"
    else:
        parts.append(REMEDIES[incident.kind].format(incident))
    if incident.execution_id and alert.event != Event.RECOVERED:
        links = _links("See the run", "admin:schedulers_schedulerexecution_change", incident.execution_id)
    elif incident.scheduler_id:
        links = _links("See the scheduler", "admin:schedulers_scheduler_detail", incident.scheduler_id)
    else:
        links = _links("See the processes", "admin:schedulers_process_changelist")
    text = "\n\n".join(filter(None, parts))
    return Message(f"[onbeat] {headline(alert)}", text, title=headline(alert), links=links, footer=FOOTER)


def _detail(alert: Alert, length: int) -> str:
    return "" if alert.event == Event.RECOVERED else one_line(_incident(alert).detail, length)


def _incident(alert: Alert) -> Incident:
    assert alert.incident is not None
    return alert.incident


def _links(label: str, page: str, *args: object) -> list[Link]:
    return [{"label": label, "url": url}] if (url := to_page(page, *args)) else []
