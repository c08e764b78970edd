"""What the server does so that no form loses what was typed. The browser tests show its scripts at work."""

import re

from django.contrib.auth.models import Group, User

from schedulers.models import Scheduler
from tests.support.admin import EXECUTIONS, SCHEDULERS, Boxes, asks, one_of_each_definition, root, words
from tests.support.pipelines import started
from workers.admin import PAGES
from workers.models import AlertRule

THEIR_CHANGES = {User: {"last_name": "Theirs"}, AlertRule: {"event": "late"}}


def test_every_form_that_edits_a_row_keeps_what_was_typed_through_a_conflict(admin, make, tmp_path):
    rows = one_of_each_definition(tmp_path) | {
        Scheduler: (make(), {"description": "Typed", "params": '{"typed": 1}'}),
        User: (User.objects.create_user("bob"), {"first_name": "Typed"}),
        Group: (Group.objects.create(name="finance"), {"name": "Typed"}),
    }
    for model, (row, typed) in rows.items():
        url, stored = f"{root(model)}{row.pk}/change/", model.objects.filter(pk=row.pk)
        stale = admin.boxes(url)
        stored.update(**THEIR_CHANGES.get(model, {"name": "theirs"}))
        theirs = stored.values().get()
        refused = admin.send(url, stale, **typed)
        assert "Somebody else changed this" in words(refused) and stored.values().get() == theirs, url
        secrets = {name: typed[name] for name in getattr(row, "secret_fields", ()) if name in typed}
        shown = Boxes(refused.text).values
        assert {name: shown[name][0] for name in typed} == typed | dict.fromkeys(secrets, ""), url
        assert admin.confirm(refused, **secrets).redirect_chain and stored.values().get() != theirs, url


def test_every_page_with_a_form_loads_each_script_that_keeps_its_text_once(admin, made, sim):
    asked = started(sim, asks)
    urls = [f"{EXECUTIONS}{asked.pk}/", f"/inbox/approvals/{asked.pk}", "/inbox/approvals"]
    urls += [f"{root(User)}add/", f"{root(User)}{admin.user.pk}/change/", f"{root(Group)}add/"]
    for model, pages in PAGES.items():
        row = getattr(made, model._meta.model_name, None)
        for route in pages.routes:
            if {"GET", "POST"} <= set(route.methods) and route.name != "changelist":
                urls.append(root(model) + re.sub("<.*>", str(row and row.pk), route.path))
    bulk = admin.send(SCHEDULERS, action="change", _selected_action=made.scheduler.pk)
    for answer in [bulk, *map(admin.get, urls)]:
        url, html = answer.wsgi_request.path, answer.text
        assert html.count("onbeat/drafts.js") == html.count("onbeat/sending.js") == 1, url
        assert 'method="post"' in html.partition('id="ob-restored"')[2], url
