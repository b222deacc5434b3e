"""A webhook trigger as its sender and its owner see it."""

import hashlib
import hmac
import json

import httpx2

from support.common import generate_name, ok, until
from taskloom.client.trigger_dispatch import dispatch_deliveries
from taskloom.client.trigger_intake import receive_delivery


def sign_as_github(secret, body):
    return {"X-Hub-Signature-256": "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()}


async def receive_and_dispatch(client, trigger_id, secret, body):
    """What a server does with a delivery, whose Idempotency-Key is its JSON."""
    headers = {"authorization": f"Bearer {secret}", "idempotency-key": json.dumps(body)}
    await receive_delivery(client.backend, trigger_id, headers, json.dumps(body).encode())
    await dispatch_deliveries(client.backend, trigger_id)


class Hook:
    def __init__(self, api, **fields):
        self.api = api
        created = ok(api.post("/triggers", json={"name": generate_name(), **fields}))
        self.id, self.secret, self.url = created["id"], created["secret"], api.url + created["url"]
        self.path = f"/triggers/{self.id}"

    def post(self, body, headers):
        """`body` is bytes, or a JSON value."""
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        return httpx2.post(self.url, content=content, headers=headers, trust_env=False, verify=False, timeout=60)

    def deliver(self, body, **headers):
        """Deliver `body` with the secret as a token, and return the receipt."""
        response = self.post(body, {"Authorization": f"Bearer {self.secret}"} | headers)
        assert response.status_code == 202, response.text
        return response.json()

    def dispatch(self, body, **headers):
        """Deliver `body`, and return the delivery once it is no longer pending."""
        path = f"{self.path}/deliveries/{self.deliver(body, **headers)['id']}"
        return until(lambda: not (delivery := ok(self.api.get(path)))["is_pending"] and delivery)

    def list_deliveries(self):
        """Oldest first."""
        return ok(self.api.get(f"{self.path}/deliveries"))["deliveries"][::-1]

    def update(self, **changes):
        return ok(self.api.patch(self.path, json=changes))
