"""The model client that agents, user simulators and judges call."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from pydantic import BaseModel

from taugrid.models.adaptation import MessageAdapter, ServerRequirements
from taugrid.models.arguments import CONNECTION_ARGUMENTS, HistoryFormat, RequestOptions
from taugrid.models.openai_compatible import OpenAICompatibleProvider, get_direct_base_url, needs_litellm
from taugrid.models.parsing import is_malformed, make_malformed_call, parse_completion
from taugrid.models.provider import (
    ContextOverflowError,
    InvalidGenerationError,
    MalformedCallError,
    ModelOutageError,
    NetworkProvider,
    Provider,
    RequestRejectedError,
    get_cause,
)
from taugrid.models.streaming import join_stream
from taugrid.models.truncation import TruncationCheck
from taugrid.schema.messages import Turn, Usage
from taugrid.util.errors import Outage
from taugrid.util.http import HttpClient
from taugrid.util.redaction import register_secrets
from taugrid.util.retry import RetryPolicy
from taugrid_domains.kit.inputs import BadInput, Json, wrap_validation_errors

_TOKEN_COUNT_MAX_TOKENS = 16
_UNUSABLE_REPLY_TIMEOUTS = 2
"""`chat_until_nonempty` stops once unusable replies have taken this many request timeouts."""


class _MappingArguments(BaseModel):
    """Validates the arguments that must be JSON objects."""

    headers: dict[str, str] = {}
    extra_headers: dict[str, str] = {}
    extra_body: Json = {}


@dataclass
class StreamMode:
    """Whether a model's requests are streamed. Shared by all episodes."""

    is_enabled: bool = False
    is_fixed: bool = False
    """Whether an argument or the server has fixed the mode."""

    def update(self, outage: Outage, *, was_streamed: bool) -> bool:
        """Update the mode after a failed request, and return whether to repeat it in the other mode."""
        cause = get_cause(outage)
        if not self.is_fixed:
            if not was_streamed and cause in ("timeout", "stream_required"):
                # Only a stream shows whether the server is silent or the model does not stop.
                self.is_enabled, self.is_fixed = True, cause == "stream_required"
            elif (
                was_streamed and isinstance(outage, RequestRejectedError) and "stream" in str(outage).lower()
            ):
                self.is_enabled, self.is_fixed = False, True
            elif was_streamed and cause == "invalid_response":  # The server may ignore `stream`.
                self.is_enabled = False
                return False
        return self.is_enabled != was_streamed


@dataclass
class Model:
    """A language model client with retries and usage accounting. `create_model` builds one."""

    name: str
    provider: Provider
    parameters: Json
    """Sent with every request. A parameter whose value is None is omitted."""
    options: RequestOptions
    retry: RetryPolicy
    timeout_seconds: float
    seed: int | None = None
    usage: Usage = field(default_factory=Usage)
    """The total of every request made through this object."""
    observer: Callable[[Json, Json], None] | None = None
    """Called with each request and its completion, or its redacted error."""
    check_reported_model: Callable[[str], None] | None = None
    """Called with the model name in each response. It may raise `ModelChangedError`."""
    endpoint: NetworkProvider | None = None
    """The provider, if it is reached over the network."""
    stream_mode: StreamMode = field(default_factory=lambda: StreamMode(is_fixed=True))
    generation_timeout: float | None = None
    """Seconds after which a reply is cut off, if less than `timeout_seconds`."""
    requirements: ServerRequirements = field(default_factory=ServerRequirements)
    truncation_check: TruncationCheck | None = None

    def __post_init__(self) -> None:
        self.retry = replace(self.retry, on_retry=self._count_retry)
        self._adapter = MessageAdapter(self.requirements)
        self._previous_prompt: tuple[Sequence[Json], int] = ([], 0)

    def for_episode(self, seed: int | None) -> "Model":
        """Return a copy that sends `seed` and counts its usage from zero."""
        return replace(self, seed=seed, usage=Usage())

    async def chat(self, messages: Sequence[Json], tools: Sequence[Json] = (), **parameters: object) -> Turn:
        """Return the model's next turn, retrying transient failures.

        Args:
            messages: OpenAI-style chat messages.
            tools: OpenAI-style tool schemas.
            **parameters: Additional request fields. The model's configured `parameters` take precedence.

        Raises:
            ContextOverflowError: The messages exceed the model's context window.
            Outage: The failure is permanent, or the retries are exhausted.
        """
        request = {"messages": messages, "tools": tools or None, **parameters, **self.parameters}
        if self.seed is not None and request.get("seed", 0) is not None:
            request["seed"] = self.seed
        turn = await self.retry(lambda: self._send_adapted(request))
        if self.truncation_check and turn.usage and (token_count := turn.usage.prompt_tokens):
            self.truncation_check.record_count(token_count)
            if self.truncation_check.has_stalled(*self._previous_prompt, messages, token_count):
                await self.truncation_check.verify_token_count(messages, tools, self.count_prompt_tokens)
            self._previous_prompt = list(messages), token_count
        return turn

    async def chat_until_nonempty(
        self,
        messages: Sequence[Json],
        tools: Sequence[Json] = (),
        *,
        default_text: str | None = None,
        **parameters: object,
    ) -> Turn:
        """Call `chat`, retrying an empty, truncated or malformed reply with `seed + 1`.

        Use this for a model that is not under test, such as the user simulator or the judge.

        Args:
            messages: OpenAI-style chat messages.
            tools: OpenAI-style tool schemas.
            default_text: If set, an empty reply is not retried, and gets this text.
            **parameters: Additional request fields.

        Raises:
            ContextOverflowError: The messages exceed the model's context window.
            Outage: No usable reply arrived within `retry.max_retries` retries.
        """
        seed, unusable_seconds = self.seed, 0.0

        async def request_usable_turn() -> Turn:
            nonlocal unusable_seconds
            turn = await self.chat(messages, tools, **parameters)
            if turn.cut_off:
                cause, problem = "cut_off", "the reply was cut off"
            elif is_malformed(turn):
                cause, problem = "malformed_call", "the provider could not parse the tool call"
            elif turn.calls or turn.has_text:
                return turn
            elif default_text:
                return Turn(default_text, reasoning=turn.reasoning, usage=turn.usage)
            else:
                cause, problem = "empty_reply", "the reply was empty"
            self.seed = None if self.seed is None else self.seed + 1  # The same seed would fail again.
            unusable_seconds += turn.usage.seconds if turn.usage else 0
            is_too_slow = unusable_seconds >= _UNUSABLE_REPLY_TIMEOUTS * self.timeout_seconds
            raise ModelOutageError(cause, problem, permanent=is_too_slow)

        try:
            return await self.retry(request_usable_turn)
        finally:
            self.seed = seed

    async def count_prompt_tokens(self, messages: Sequence[Json], tools: Sequence[Json]) -> int:
        """Return the `prompt_tokens` that the server reports. The request is not counted in `usage`."""
        limit_name = "max_completion_tokens" if "max_completion_tokens" in self.parameters else "max_tokens"
        parameters = self.parameters | {limit_name: _TOKEN_COUNT_MAX_TOKENS}
        model = replace(self, parameters=parameters, usage=Usage(), observer=None, truncation_check=None)
        await model.chat(messages, tools)
        return model.usage.prompt_tokens

    def _count_retry(self, outage: Outage) -> None:
        self.usage += Usage(retries={get_cause(outage): 1})

    async def _send_adapted(self, request: Json) -> Turn:
        """Send `request`, and resend it at once if a failure changes the message format or stream mode."""
        while True:
            messages = self._adapter.adapt_messages(request["messages"])
            is_streamed = self.stream_mode.is_enabled
            stream_fields = {"stream": True, "stream_options": {"include_usage": True}} if is_streamed else {}
            body = {**stream_fields, **request, "messages": messages}
            try:
                return await self._send_request(
                    {name: value for name, value in body.items() if value is not None}
                )
            except Outage as outage:
                self._adapter.handle_rejection(get_cause(outage), messages)
                is_mode_changed = self.stream_mode.update(outage, was_streamed=is_streamed)
                if not is_mode_changed and self._adapter.adapt_messages(request["messages"]) == messages:
                    raise
                self._count_retry(outage)

    async def _fetch_completion(self, request: Json) -> tuple[Json, float | None]:
        generation_timeout = min(self.timeout_seconds, self.generation_timeout or self.timeout_seconds)
        if self.endpoint and request.get("stream"):
            chunks = self.endpoint.stream_completion(request, self.timeout_seconds)
            completion = await join_stream(chunks, self.timeout_seconds, generation_timeout)
            return completion, self.endpoint.get_cost(completion.get("usage") or {})
        return await self.provider.create_completion(
            request, self.timeout_seconds if self.stream_mode.is_fixed else generation_timeout
        )

    async def _send_request(self, request: Json) -> Turn:
        start_time = time.perf_counter()
        try:
            completion, cost = await self._fetch_completion(request)
            turn = parse_completion(completion, preserve_reasoning=bool(self.requirements.preserve_reasoning))
        except InvalidGenerationError as error:
            completion, cost = {"error": str(error)}, self.endpoint.get_cost({}) if self.endpoint else None
            calls = [make_malformed_call(str(error))] if isinstance(error, MalformedCallError) else []
            turn = Turn(calls=calls, usage=Usage(requests=1))
        except (Outage, ContextOverflowError) as error:
            if self.observer:
                self.observer(request, {"error": str(error)})
            raise
        if self.observer:
            self.observer(request, completion)
        if self.check_reported_model and isinstance(reported_name := completion.get("model"), str):
            self.check_reported_model(reported_name)
        if turn.text and turn.reasoning:
            self._adapter.remember_reasoning(turn.text, turn.reasoning)
        usage = turn.usage or Usage()
        usage.seconds = round(time.perf_counter() - start_time, 6)
        prices = self.options.input_cost_per_token, self.options.output_cost_per_token
        if prices[0] is not None and prices[1] is not None:
            cost = usage.prompt_tokens * prices[0] + usage.completion_tokens * prices[1]
        usage.cost = cost
        self.usage += usage
        return turn


def _create_provider(name: str, connection: Json, parameters: Json, http: HttpClient) -> NetworkProvider:
    base_url = get_direct_base_url(name, connection)
    if base_url and not needs_litellm(name):
        return OpenAICompatibleProvider(name, base_url, connection, http)
    from taugrid.models.litellm import LitellmProvider

    provider = LitellmProvider(name, connection, base_url)
    provider.warn_about_dropped_arguments(parameters)
    return provider


def create_model(
    name: str, arguments: Json, http: HttpClient, retry: RetryPolicy, timeout_seconds: float
) -> Model:
    """Create a model client. No request is sent.

    Args:
        name: The litellm model name, such as `hosted_vllm/NAME`.
        arguments: Connection, sampling and retry arguments, as in `--agent-llm-args`.
        http: The client for OpenAI-compatible servers.
        retry: The retry policy. `num_retries` or `max_retries` in `arguments` overrides its limit.
        timeout_seconds: The request timeout, unless `arguments` sets `timeout`.

    Raises:
        BadInput: An argument is invalid, or the server's address is missing.
    """
    register_secrets(arguments)
    with wrap_validation_errors(f"the arguments of {name}"):
        options = RequestOptions.model_validate(arguments)
        history_format = HistoryFormat.model_validate(arguments)
        _MappingArguments.model_validate(arguments)
    for reserved_name in ("model", "messages", "tools"):
        if arguments.get(reserved_name):
            raise BadInput(f'taugrid sets "{reserved_name}" itself. Remove it from the arguments of {name}.')
    connection = {key: value for key, value in arguments.items() if key in CONNECTION_ARGUMENTS}
    handled_names = {*connection, *RequestOptions.model_fields, *HistoryFormat.model_fields}
    parameters = {key: value for key, value in arguments.items() if key not in handled_names}
    endpoint = _create_provider(name, connection, parameters, http)
    max_retries = options.max_retries if options.num_retries is None else options.num_retries
    if max_retries is not None:
        retry = replace(retry, max_retries=max_retries)
    requirements = ServerRequirements(**history_format.model_dump())
    # DeepSeek requires all reasoning back, and litellm hides its error by sending a blank.
    if requirements.preserve_reasoning is None and name.startswith("deepseek/"):
        requirements.preserve_reasoning = True
    is_self_hosted = bool(endpoint.address) or name.startswith(("ollama", "lm_studio"))
    return Model(
        name,
        endpoint,
        parameters,
        options,
        retry,
        options.timeout or timeout_seconds,
        endpoint=endpoint,
        stream_mode=StreamMode(bool(options.stream), is_fixed=options.stream is not None),
        requirements=requirements,
        truncation_check=TruncationCheck() if is_self_hosted else None,
    )
