"""The model APIs, by the name that a provider's `api` takes."""

from taskloom.llm.anthropic_messages import AnthropicMessagesApi
from taskloom.llm.api import ModelApi
from taskloom.llm.chat import ChatCompletionsApi
from taskloom.llm.responses import ResponsesApi

_APIS: tuple[ModelApi, ...] = (
    ChatCompletionsApi(),
    ResponsesApi(),
    AnthropicMessagesApi(),
)
MODEL_APIS = {api.name: api for api in _APIS}
