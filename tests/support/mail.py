"""A real SMTP server on a free local port, which can be told to refuse."""

import email
from email import policy

from aiosmtpd.controller import Controller

from tests.support import servers


class MailServer:
    """A context manager. `refusals` maps an address, or "*", to the replies that it gets before it is accepted."""

    def __init__(self, **options):
        self.port = servers.free_port()
        self.url = f"smtp://127.0.0.1:{self.port}"
        self.messages = []
        self.refusals = {}
        #: Called with each message. A reply that it returns refuses the message.
        self.on_data = lambda message: None
        self.asked_for = []
        self.peers = set()
        self.controller = Controller(self, "127.0.0.1", self.port, server_hostname="mail.example.com", **options)

    def __enter__(self):
        self.controller.start()
        return self

    def __exit__(self, *error):
        self.controller.stop()

    async def handle_RCPT(self, server, session, envelope, address, options):
        self.asked_for.append(address)
        if replies := self.refusals.get(address) or self.refusals.get("*"):
            return replies.pop(0)
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=policy.default)
        message.envelope = envelope.rcpt_tos
        if reply := self.on_data(message):
            return reply
        self.peers.add(session.peer)
        self.messages.append(message)
        return "250 OK"

    @property
    def recipients(self):
        return sorted(address for message in self.messages for address in message.envelope)


def attachments(message):
    return {part.get_filename(): part.get_payload(decode=True) for part in message.iter_attachments()}


def body(message, kind="plain"):
    return message.get_body([kind]).get_content()
