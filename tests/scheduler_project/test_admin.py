from django.contrib.auth.models import Group, User

from schedulers.models import AuditEntry

USERS = "/admin/auth/user/"


def test_what_is_done_to_a_user_is_audited_without_the_password(admin_client):
    password = {"password1": "a-long-passphrase", "password2": "a-long-passphrase", "usable_password": "true"}
    admin_client.post(f"{USERS}add/", {"username": "on-call", **password})
    page = f"{USERS}{User.objects.get(username='on-call').pk}/"
    role = Group.objects.get_or_create(name="operator")[0]
    joined = {"date_joined_0": "2030-01-01", "date_joined_1": "00:00"}
    admin_client.post(f"{page}change/", {"username": "on-call", "is_active": "on", "groups": [role.pk], **joined})
    admin_client.post(f"{page}password/", password)
    admin_client.post(f"{page}delete/", {"post": "yes"})

    created, promoted, rekeyed, deleted = AuditEntry.objects.filter(subject_type="user", actor="admin").order_by("pk")
    assert (created.action, created.after["username"], "password" in created.after) == ("create", "on-call", False)
    assert (promoted.before, promoted.after) == ({"groups": []}, {"groups": ["operator"]})
    assert rekeyed.after == {"password": "(new secret)"}
    assert (deleted.action, deleted.before["groups"]) == ("delete", ["operator"])
