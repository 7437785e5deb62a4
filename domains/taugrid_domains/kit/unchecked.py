"""Reproduce how the reference implementations handle arguments that violate a tool's schema.

τ¹ and τ² do not validate arguments, so a value of the wrong type reaches the tool's code. Under
`ARGUMENTS_UNCHECKED` the built-in tools receive the same values, and the order in which they read
arguments and write records is observable. This module adds what Python does not reproduce automatically:
the reference function names in error messages, and τ²'s validation of the objects that it constructs.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeVar, cast

from pydantic import BaseModel, ConfigDict, create_model

from taugrid_domains.kit.editions import Edition
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.toolkit import LIMITS_EXCEEDED, Refusal, Side, Tool, exceeds_json_limits

Fields = TypeVar("Fields", bound=Mapping[str, object])

ARGUMENT_ERRORS = (AttributeError, LookupError, TypeError, ValueError)
"""The exceptions caused by a value of the wrong type, in an argument or stored by an earlier call."""


def get_qualified_name(edition: Edition, domain_name: str, side: Side, tool_name: str) -> str:
    """Return the tool's function name in the reference implementation, as its error messages print it."""
    if edition == "tau1":
        return f"{tool_name.title().replace('_', '')}.invoke"
    return f"{domain_name.title()}{'User' if side == 'user' else ''}Tools.{tool_name}"


def find_binding_error(tool: Tool, arguments: Json) -> str | None:
    """Return Python 3.12's message for an unknown or missing argument, without the function name."""
    if arguments.keys() == tool.parameters.keys():
        return None
    for name in arguments:
        if name not in tool.parameters:
            return f"got an unexpected keyword argument '{name}'"
    missing = [
        repr(name)
        for name, parameter in tool.parameters.items()
        if name not in arguments and parameter.default is parameter.empty
    ]
    if len(missing) < 2:
        return f"missing 1 required positional argument: {missing[0]}" if missing else None
    names = f"{', '.join(missing[:-1])}{',' if len(missing) > 2 else ''} and {missing[-1]}"
    return f"missing {len(missing)} required positional arguments: {names}"


def define_model(
    name: str, fields: Mapping[str, Any], extra: Literal["allow", "ignore", "forbid"] = "ignore"
) -> type[BaseModel]:
    """Create a model that validates `fields` as τ² does. Errors print `name` and follow the field order."""
    return create_model(name, __config__=ConfigDict(defer_build=True, extra=extra), **fields)


def validate_fields(model: type[BaseModel], fields: Fields) -> Fields:
    """Return `fields` after pydantic's lax conversion ("80" becomes 80).

    Raises:
        ValidationError: A field cannot be converted.
        Refusal: A converted number exceeds the JSON limits.
    """
    converted = model.model_validate(fields).model_dump(mode="json")
    # A string such as "1e300" passes the limit check until it is converted.
    if converted != fields and exceeds_json_limits(converted):
        raise Refusal(LIMITS_EXCEEDED)
    return cast("Fields", converted)


def is_object_list(values: Iterable[object]) -> bool:
    return all(isinstance(value, dict) for value in values)


def validate_objects(model: type[BaseModel], values: list[Fields]) -> list[Fields]:
    """Validate `values` if every element is an object. Otherwise return them unchanged, as τ² does."""
    return [validate_fields(model, value) for value in values] if is_object_list(values) else values


def build_attribute_error(value: object, attribute: str) -> AttributeError:
    """Build the error that τ² raises when it reads `attribute` from raw JSON instead of a model."""
    return AttributeError(f"'{type(value).__name__}' object has no attribute '{attribute}'")
