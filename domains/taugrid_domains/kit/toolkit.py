"""Define tools: typed functions whose first parameter is the database."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, NotRequired, TypeVar, get_type_hints

import orjson
from pydantic import AfterValidator, TypeAdapter, ValidationError, WithJsonSchema
from typing_extensions import TypedDict

from taugrid_domains.kit.inputs import Json, format_validation_error

Side = Literal["agent", "user"]
Kind = Literal["read", "write", "think", "generic"]
Function = TypeVar("Function", bound=Callable[..., Any])
Value = TypeVar("Value")

SIDES: tuple[Side, ...] = ("agent", "user")
MAX_NUMBER = 10**15
MAX_NESTING = 32
LIMITS_EXCEEDED = f"numbers may not exceed {MAX_NUMBER:.0e}, nor nesting {MAX_NESTING} levels"
_ARGUMENTS_SECTION = re.compile(r"^(Args:$|Arguments:$|Parameters:?$|:param )", re.MULTILINE)


class Refusal(Exception):
    """Raised by a tool to reject a call. The caller receives the message, and all writes are discarded.

    Example: `raise Refusal("Order {id} is {status}", id=order_id, status=status)`.

    Args:
        template: The message, with `{name}` placeholders. It is also the key into `Domain.wording`, so pass
            values as `fields` and not in an f-string.
        **fields: The values of the placeholders.
    """

    def __init__(self, template: str, **fields: object) -> None:
        super().__init__(template)
        self.template = str(template)  # `Refusal(error)` in a custom tool must still be a refusal.
        self.fields = fields


def _require_whole(number: float) -> float:
    if not number.is_integer():
        raise ValueError("Input should be a whole number")
    return number


Whole = Annotated[float, AfterValidator(_require_whole), WithJsonSchema({"type": "integer"})]
"""A parameter type for JSON Schema's integer, which accepts 2 and 2.0. The value is not converted."""


def coerce_argument(adapter: TypeAdapter[Value], value: object, name: str) -> Value:
    """Convert `value` in pydantic's lax mode, as τ² does for object fields: "80" becomes 80.

    Raises:
        Refusal: `value` cannot be converted. The message refers to the argument as `name`.
    """
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        raise Refusal(
            "Invalid {name}: {problem}", name=name, problem=format_validation_error(error)
        ) from None


def exceeds_json_limits(value: object, depth: int = 0) -> bool:
    """Whether a JSON value is nested too deeply, or holds too large a number, to be stored safely."""
    if isinstance(value, dict | list):
        children = value.values() if isinstance(value, dict) else value
        return depth >= MAX_NESTING or any(exceeds_json_limits(child, depth + 1) for child in children)
    return isinstance(value, int | float) and not abs(value) <= MAX_NUMBER


def _parse_docstring(text: str) -> tuple[str, dict[str, str]]:
    """Return the tool's description, and each argument's description by name."""
    arguments = {}
    if _ARGUMENTS_SECTION.search(text):
        import docstring_parser  # Slow to import, and the built-in tools do not need it.

        parsed = docstring_parser.parse(text)
        arguments = {
            parameter.arg_name: " ".join((parameter.description or "").split()) for parameter in parsed.params
        }
        text = parsed.description or text
    return " ".join(text.split()), arguments


def inline_reference_types(parameters: Json) -> None:
    """Copy the `type` of each argument's `$ref` beside it, in the JSON Schema `parameters`.

    vLLM's XML tool-call parsers resolve no `$ref`, and would return an object argument as a string.
    """
    definitions = parameters.get("$defs", {})
    for schema in filter(lambda value: isinstance(value, dict), parameters.get("properties", {}).values()):
        for alternative in (schema, *schema.get("anyOf", ()), *schema.get("oneOf", ())):
            if json_type := definitions.get(alternative.get("$ref", "").rpartition("/")[2], {}).get("type"):
                alternative["type"] = json_type


@dataclass(frozen=True)
class Tool:
    """A tool function with its kind, argument validation and schema."""

    function: Callable[..., Any]
    kind: Kind

    @property
    def name(self) -> str:
        return self.function.__name__

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        """The parameters that a caller supplies: all except the database."""
        return dict(list(inspect.signature(self.function).parameters.items())[1:])

    @cached_property
    def _arguments_type(self) -> TypeAdapter[Any]:
        hints = get_type_hints(self.function, include_extras=True)
        fields = {
            name: hints[name] if parameter.default is parameter.empty else NotRequired[hints[name]]
            for name, parameter in self.parameters.items()
        }
        return TypeAdapter(TypedDict("parameters", fields))  # type: ignore[operator]

    def validate_arguments(self, arguments: Json) -> None:
        """Raise `Refusal` if `arguments` do not match the signature. Values are not coerced."""
        if unknown_names := [name for name in arguments if name not in self.parameters]:
            raise self._build_refusal(f"there is no argument {unknown_names[0]!r}")
        self.check_limits(arguments)
        try:
            self._arguments_type.validate_python(arguments, strict=True)
        except ValidationError as error:
            raise self._build_refusal(format_validation_error(error)) from None

    def check_limits(self, arguments: Json) -> None:
        """Raise `Refusal` if `arguments` exceed the JSON limits or contain invalid Unicode."""
        if exceeds_json_limits(arguments):
            raise self._build_refusal(LIMITS_EXCEEDED)
        try:
            orjson.dumps(arguments)
        except orjson.JSONEncodeError:
            raise self._build_refusal("text must be valid Unicode") from None

    def _build_refusal(self, problem: str) -> Refusal:
        return Refusal("Invalid arguments for {tool}: {problem}", tool=self.name, problem=problem)

    def build_schema(self) -> Json:
        """Build the OpenAI function schema from the signature and the docstring."""
        description, arguments = _parse_docstring(inspect.getdoc(self.function) or self.name)
        parameters = self._arguments_type.json_schema()
        for name, schema in parameters["properties"].items():
            if name in arguments:
                schema.setdefault("description", arguments[name])
        return {
            "type": "function",
            "function": {"name": self.name, "description": description, "parameters": parameters},
        }


class Toolkit:
    """The tools of the agent or the user. Register functions with `read`, `write`, `helper` or `add`.

    A tool takes the database and then typed parameters, returns a string or a JSON value, and raises
    `Refusal` to reject a call. Models see its name, parameters and docstring.

        agent = Toolkit()

        @agent.read
        def get_order(db: Shop, order_id: str) -> Order:
            return db.orders.require(order_id, "Order {id} not found")
    """

    def __init__(self) -> None:
        self.tools: dict[str, Tool] = {}
        self.helpers: dict[str, Tool] = {}

    def __or__(self, other: "Toolkit") -> "Toolkit":
        """Merge two toolkits, for tools that are defined in several modules."""
        merged = Toolkit()
        merged.tools, merged.helpers = self.tools | other.tools, self.helpers | other.helpers
        return merged

    def add(self, function: Function, kind: Kind) -> Function:
        """Register `function` as a tool under its name, and return it unchanged.

        Args:
            function: The tool function.
            kind: "read", "write", "think" or "generic". Only the changes of a "write" tool are saved.
        """
        self.tools[function.__name__] = Tool(function, kind)
        return function

    def read(self, function: Function) -> Function:
        """Decorator that registers a read-only tool. Its changes to the database are discarded."""
        return self.add(function, "read")

    def write(self, function: Function) -> Function:
        """Decorator that registers a tool whose changes to the database are saved if the call succeeds."""
        return self.add(function, "write")

    def helper(self, function: Function) -> Function:
        """Decorator that registers a setup action or assertion. Tasks can use it, but participants cannot."""
        self.helpers[function.__name__] = Tool(function, "write")
        return function
