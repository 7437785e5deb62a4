"""Build the types that annotations refer to, without executing the source that defines them."""

import ast
from enum import Enum
from typing import Annotated, Any, Literal, Optional, Union

from pydantic import BaseModel, Field, create_model

from taugrid.data.upstream.python_source import Scope, get_bindings

_BUILTIN_TYPES: dict[str, Any] = (
    {
        known_type.__name__: known_type
        for known_type in (str, int, float, bool, list, dict, tuple, set, BaseModel, Enum)
    }
    | {"List": list, "Dict": dict, "Tuple": tuple, "Set": set}
    | {"Any": Any, "Annotated": Annotated, "Literal": Literal, "Optional": Optional, "Union": Union}
)


class TypeBuilder:
    """Builds types from annotations. Classes are cached, so a JSON schema defines each class once."""

    def __init__(self) -> None:
        self._classes: dict[ast.ClassDef, Any] = {}

    def build_type(self, scope: Scope, node: ast.AST) -> Any:
        match node:
            case ast.Constant(value=None):
                return None
            case ast.Constant(value=str(quoted)):  # Pydantic would `eval` a string annotation.
                return self.build_type(scope, ast.parse(quoted, mode="eval").body)
            case ast.Name(id=name):
                if name in _BUILTIN_TYPES:
                    return _BUILTIN_TYPES[name]
                return self.build_type(*scope.get_binding(name))
            case ast.ClassDef():
                if node not in self._classes:
                    self._classes[node] = self._build_class(scope, node)
                return self._classes[node]
            case ast.BinOp(left=left, op=ast.BitOr(), right=right):
                return self.build_type(scope, left) | self.build_type(scope, right)
            case ast.Subscript(value=generic, slice=inner_node):
                parts = inner_node.elts if isinstance(inner_node, ast.Tuple) else [inner_node]
                return self._build_generic(scope, self.build_type(scope, generic), parts)
        raise scope.build_unsupported_error(node)

    def _build_generic(self, scope: Scope, generic: Any, parts: list[ast.expr]) -> Any:
        if generic is Literal:
            arguments = [self.evaluate_default(scope, part) for part in parts]
        elif generic is Annotated:
            arguments = [
                self.build_type(scope, parts[0]),
                *(self.evaluate_default(scope, part) for part in parts[1:]),
            ]
        else:
            arguments = [self.build_type(scope, part) for part in parts]
        return generic[arguments[0] if len(arguments) == 1 else tuple(arguments)]

    def evaluate_default(self, scope: Scope, node: ast.expr | None) -> Any:
        """Return the default of a field or parameter in pydantic's form, where `...` means required."""
        match node:
            case None:
                return ...
            case ast.Call(func=ast.Name(id="Field"), args=arguments, keywords=keywords):
                # The JSON schema does not depend on which factory is used.
                options: dict[str, Any] = {
                    str(option.arg): dict
                    if option.arg == "default_factory"
                    else self.evaluate_default(scope, option.value)
                    for option in keywords
                }
                return Field(*(self.evaluate_default(scope, argument) for argument in arguments), **options)
            case ast.Attribute(value=enumeration, attr=member):
                return self.build_type(scope, enumeration)[member]
            case ast.Constant(value=constant) if constant is ...:
                return ...
        return scope.evaluate_node(node)

    def _build_class(self, scope: Scope, node: ast.ClassDef) -> Any:
        bases = tuple(self.build_type(scope, base) for base in node.bases)
        attributes = {
            name: scope.evaluate_node(value)
            for statement in node.body
            if isinstance(statement, ast.Assign)
            for name, value in get_bindings(statement).items()
        }
        docstring = ast.get_docstring(node)
        if Enum in bases:
            enumeration = bases[-1](node.name, attributes, type=bases[0] if len(bases) > 1 else None)
            enumeration.__doc__ = docstring
            return enumeration
        fields: dict[str, Any] = {
            ast.unparse(field.target): (
                self.build_type(scope, field.annotation),
                self.evaluate_default(scope, field.value),
            )
            for field in node.body
            if isinstance(field, ast.AnnAssign)
        }
        config = attributes.get("model_config")
        return create_model(node.name, __base__=bases, __config__=config, __doc__=docstring, **fields)
