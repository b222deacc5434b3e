"""A user's Temporal plugins, for the `temporal_plugins` setting."""

from base64 import b85decode, b85encode

from temporalio.api.common.v1 import Payload
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.plugin import SimplePlugin
from temporalio.worker import Plugin

ENCODING = b"binary/base85"


class Base85Codec(PayloadCodec):
    async def encode(self, payloads):
        return [Payload(metadata={"encoding": ENCODING}, data=b85encode(item.SerializeToString())) for item in payloads]

    async def decode(self, payloads):
        return [
            Payload.FromString(b85decode(item.data)) if item.metadata["encoding"] == ENCODING else item
            for item in payloads
        ]


class IdentityPlugin(Plugin):
    """Configures only workers."""

    def configure_worker(self, config):
        return config | {"identity": "plugin-worker"}

    async def run_worker(self, worker, next):
        await next(worker)

    def configure_replayer(self, config):
        return config

    def run_replayer(self, replayer, histories, next):
        return next(replayer, histories)


def create_codec_plugin():
    """It replaces the whole converter, with a payload converter that cannot read taskloom's models."""
    return SimplePlugin("base85", data_converter=DataConverter(payload_codec=Base85Codec()))


def create_plugins():
    return [create_codec_plugin(), IdentityPlugin()]
