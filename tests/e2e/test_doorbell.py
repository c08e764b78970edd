"""How many rings a real broker is sent, and what it costs to listen for them."""

import threading
import uuid
from types import SimpleNamespace
from unittest import mock

import pytest
import redis
from celery import Celery

from schedulers.beat.recovery import Ringer
from schedulers.lifecycle import admission
from schedulers.process import broker, clock, doorbell
from tests.support import servers
from tests.support.servers import eventually
from workers.runtime.listener import DoorbellListener

on_both_brokers = pytest.mark.parametrize("channel", ["redis", "rabbitmq"], indirect=True)


@pytest.fixture
def queue():
    return f"test-{uuid.uuid4().hex}"


@pytest.fixture
def channel(request, queue, monkeypatch):
    with Celery(set_as_current=False, fixups=[]) as app:
        url = servers.need(request.param)
        app.conf.update(broker_read_url=url, broker_write_url=url)
        monkeypatch.setattr(broker, "current_app", app)
        monkeypatch.setattr(app, "_get_current_object", lambda: app, raising=False)
        monkeypatch.setattr(doorbell, "bell", doorbell.Doorbell())
        with app.connection_for_write() as connection:
            yield connection.default_channel
            doorbell.broker_queue(queue)(connection.default_channel).delete()


def take_rings(channel, queue, *, expected):
    doorbell.bell.flush(60)
    target = doorbell.broker_queue(queue)(channel)
    eventually(lambda: target.queue_declare().message_count >= expected)
    return target.purge()


@on_both_brokers
def test_rings_that_come_together_are_coalesced(channel, queue):
    with mock.patch.object(doorbell, "_publish", wraps=doorbell._publish) as publish, doorbell.bell._changed:
        for _ in range(1000):
            doorbell.bell.ring(queue)
        assert take_rings(channel, queue, expected=doorbell.RINGS_AT_ONCE) == doorbell.RINGS_AT_ONCE
    assert publish.call_count == 1


@pytest.mark.parametrize("channel", ["redis"], indirect=True)
def test_unanswered_rings_pile_up_only_so_far(channel, queue):
    for _ in range(doorbell.MOST_UNANSWERED):
        doorbell.bell.ring(queue, 3)
        doorbell.bell.flush(60)
    assert take_rings(channel, queue, expected=1) == doorbell.MOST_UNANSWERED


@on_both_brokers
def test_beat_rings_again_only_once_the_earlier_rings_are_gone(channel, queue, monkeypatch):
    monkeypatch.setattr(admission, "waiting_queues", lambda: [queue])
    target = doorbell.broker_queue(queue)(channel)
    for _ in range(2):
        for _ in range(5):
            Ringer().tick(clock.now())
            doorbell.bell.flush(60)
            eventually(lambda: target.queue_declare().message_count)
        # The next ring for new work is not held back.
        assert not doorbell.bell._is_full
        assert take_rings(channel, queue, expected=2) == 2


@pytest.fixture
def listener(channel, queue):
    consumer = mock.Mock(lease=SimpleNamespace(queues=[queue]), has_room=threading.Event())
    consumer.has_room.set()
    made = DoorbellListener(consumer)
    made.interval = 0.05
    yield made
    made._link.drop()


@pytest.mark.parametrize("channel", ["redis"], indirect=True)
def test_a_wait_on_redis_names_one_list_for_each_queue(queue, listener):
    listener.queues.add(f"{queue}-busy")
    send = redis.Connection.send_command
    with mock.patch.object(redis.Connection, "send_command", autospec=True, side_effect=send) as sent:
        listener.tick(clock.now())
        doorbell.bell.ring(queue)
        eventually(lambda: listener.tick(clock.now()) or listener.consumer.wake.called)
    listener.consumer.wake.assert_called_once_with(queue)
    assert {len(call.args[2:-1]) for call in sent.call_args_list if call.args[1] == "BRPOP"} == {2}
