"""Joining a streamed reply into one completion, and ending a generation that does not stop."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator
from contextlib import aclosing

from taugrid.models.error_bodies import get_first_choice
from taugrid.models.parsing import MAX_CALLS, MAX_TURN_BYTES, PARSE_ERRORS
from taugrid.util.errors import Outage, RequestTimeoutError
from taugrid.util.http import ConnectionFailedError
from taugrid_domains.kit.inputs import Json

_TEXT_FIELDS = ("content", "refusal", "reasoning", "reasoning_content")


class _CompletionBuilder:
    """The chunks received so far."""

    def __init__(self) -> None:
        self.finish_reason: str | None = None
        self._character_count = 0
        self._token_chunk_count = 0
        self._fields: Json = {}
        self._message: Json = {}
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._calls: list[tuple[Json, list[str]]] = []
        self._call_indexes: dict[object, int] = {}
        self._details: list[Json] = []

    @property
    def is_oversized(self) -> bool:
        return self._character_count > MAX_TURN_BYTES or len(self._calls) > MAX_CALLS

    def add_chunk(self, chunk: Json) -> bool:
        """Add `chunk`. Return whether it holds generated text, unlike a keep-alive or a role announcement."""
        previous_count = self._character_count
        self._fields |= {name: chunk[name] for name in ("model", "usage") if chunk.get(name)}
        choice = get_first_choice(chunk)
        self.finish_reason = self.finish_reason or choice.get("finish_reason")
        for name, value in (choice.get("delta") or {}).items():
            if value:
                self._add_field(name, value)
        has_tokens = self._character_count > previous_count
        self._token_chunk_count += has_tokens
        return has_tokens

    def _add_field(self, name: str, value: str | list[Json]) -> None:
        if isinstance(value, str) and name in _TEXT_FIELDS:
            self._texts[name].append(value)
            self._character_count += len(value)
        elif isinstance(value, list) and name == "tool_calls":
            for fragment in value:
                self._add_call_fragment(fragment)
        elif isinstance(value, list) and name == "reasoning_details":
            for fragment in value:
                self._add_detail_fragment(fragment)
        elif isinstance(value, list) and name == "content":  # Typed parts, as in a whole message.
            self._message.setdefault(name, []).extend(value)
            self._character_count += len(str(value))
        else:
            self._message[name] = value

    def _add_call_fragment(self, fragment: Json) -> None:
        function, key = fragment.get("function") or {}, fragment.get("index")
        index = self._call_indexes.get(key)
        # Some servers give all calls the same index, or none. A name with a new id starts a call.
        if index is None or (
            function.get("name") and fragment.get("id") not in (None, "", self._calls[index][0].get("id"))
        ):
            index = self._call_indexes[key] = len(self._calls)
            self._calls.append(({}, []))
        call, arguments = self._calls[index]
        for name, value in {**fragment, "name": function.get("name")}.items():
            if value:
                call.setdefault(name, value)
        arguments.append(function.get("arguments") or "")
        self._character_count += len(arguments[-1]) + len(function.get("name") or "")

    def _add_detail_fragment(self, fragment: Json) -> None:
        last = self._details[-1] if self._details else {}
        is_same_block = all(last.get(name) == fragment.get(name) for name in ("type", "index"))
        if not (last and is_same_block) or "data" in fragment:
            self._details.append(dict(fragment))
            return
        for name, value in fragment.items():
            if value:
                last[name] = (last.get(name) or "") + value if name in ("text", "summary") else value

    def to_json(self, finish_reason: str) -> Json:
        message: Json = self._message | {name: "".join(parts) for name, parts in self._texts.items()}
        if "content" in self._message:
            text_part = {"type": "text", "text": "".join(self._texts["content"])}
            message["content"] = [*self._message["content"], text_part]
        message["reasoning_details"] = self._details
        message["tool_calls"] = [
            call | {"function": {"name": call.get("name"), "arguments": "".join(arguments)}}
            for call, arguments in self._calls
        ]
        # Servers report usage last. Without it, each chunk was at least one token.
        usage = {"completion_tokens": self._token_chunk_count}
        return {
            "usage": usage,
            **self._fields,
            "choices": [{"message": message, "finish_reason": finish_reason}],
        }


async def join_stream(
    chunks: AsyncGenerator[Json, None], idle_timeout: float, generation_timeout: float
) -> Json:
    """Join `chunks` into one OpenAI-style completion.

    Args:
        chunks: The stream, which is closed on return.
        idle_timeout: The maximum seconds to wait for a token.
        generation_timeout: The seconds of generation after which `finish_reason` is set to "length".

    Raises:
        RequestTimeoutError: No token arrived within `idle_timeout`.
        Outage: The stream is malformed or ended early.
    """
    completion, clock = _CompletionBuilder(), asyncio.get_running_loop().time
    start_time = last_token_time = clock()
    longest_pause, has_tokens = 0.0, False
    try:
        async with asyncio.timeout(idle_timeout) as timeout, aclosing(chunks):
            async for chunk in chunks:
                choice = get_first_choice(chunk)
                if choice.get("message") and "delta" not in choice:
                    return chunk
                if not completion.add_chunk(chunk):
                    continue
                # Queue time, before the first token or after a preemption, is not generation time.
                now = clock()
                if has_tokens:
                    longest_pause = max(longest_pause, now - last_token_time)
                else:
                    start_time, has_tokens = now, True
                last_token_time = now
                is_overdue = now - start_time - longest_pause >= generation_timeout
                if (is_overdue and not completion.finish_reason) or completion.is_oversized:
                    return completion.to_json("length")
                timeout.reschedule(now + idle_timeout)
        if not completion.finish_reason:
            raise ConnectionFailedError("the stream ended without a finish_reason")
        return completion.to_json(completion.finish_reason)
    except TimeoutError:
        raise RequestTimeoutError(f"no token from the server within {idle_timeout:g} s") from None
    except PARSE_ERRORS:
        raise Outage("the stream does not consist of chat completion chunks") from None
