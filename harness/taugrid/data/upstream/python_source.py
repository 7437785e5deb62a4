"""Evaluate constants and string templates in Python source without executing it."""

import ast
import posixpath
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from taugrid_domains.kit.inputs import BadInput

FileReader = Callable[[str], bytes]
"""Returns the content of the file at a repository path."""
Definition = ast.Module | ast.ClassDef | ast.FunctionDef


class MissingFileError(BadInput):
    """The repository has no file at the requested path."""


class Package:
    """The modules of one Python package, parsed lazily and cached."""

    def __init__(self, read_file: FileReader, directory: str) -> None:
        self._read_file = read_file
        self._directory = directory
        self.load_module = cache(self._parse_module)

    def _parse_module(self, file: str) -> "Scope":
        path = self.get_path(file)
        try:
            return Scope(self, file, ast.parse(self._read_file(path)))
        except SyntaxError as error:
            raise BadInput(f"{path}, line {error.lineno}: {error.msg}.") from None

    def get_path(self, file: str) -> str:
        return f"{self._directory}/{file}"

    def resolve_import(self, statement: ast.ImportFrom, importing_file: str) -> "Scope | None":
        """Return the module that `statement` imports from, or None if that module is in another package."""
        parts = (statement.module or "").split(".")
        if statement.level:
            return self.load_module(
                posixpath.normpath(posixpath.join(importing_file, *[".."] * statement.level, *parts)) + ".py"
            )
        if parts[0] == posixpath.basename(self._directory):
            return self.load_module("/".join(parts[1:]) + ".py")
        return None


def get_bindings(statement: ast.AST) -> dict[str, ast.AST]:
    """Map each name that `statement` assigns, defines or imports to its node."""
    match statement:
        case ast.Assign(targets=targets, value=value):
            return {ast.unparse(target): value for target in targets}
        case ast.AnnAssign(target=target, value=ast.expr() as value):
            return {ast.unparse(target): value}
        case ast.ClassDef(name=name) | ast.FunctionDef(name=name):
            return {name: statement}
        case ast.ImportFrom(names=aliases):
            return {alias.asname or alias.name: statement for alias in aliases}
        # A mutation binds the name to an unsupported node, so evaluation fails instead of being wrong.
        case ast.AugAssign(target=mutated) | ast.Expr(value=ast.Call(func=ast.Attribute(value=mutated))):
            return {ast.unparse(mutated): statement}
    return {}


@dataclass(frozen=True)
class Scope:
    """A module, class or function in which names can be resolved and constant expressions evaluated."""

    package: Package
    file: str
    node: Definition
    outer: "Scope | None" = None

    def build_error(self, message: str, node: ast.AST | None = None) -> BadInput:
        line = getattr(node or self.node, "lineno", None)
        return BadInput(f"{self.package.get_path(self.file)}{f', line {line}' if line else ''}: {message}.")

    def build_unsupported_error(self, node: ast.AST) -> BadInput:
        return self.build_error(
            f"`{ast.unparse(node)[:60]}` cannot be evaluated without running the code", node
        )

    def walk_nodes(self) -> Iterator[ast.AST]:
        return ast.walk(self.node)

    def find_binding(self, name: str) -> "tuple[Scope, ast.AST] | None":
        """Return the scope and node that define `name`, following imports within the package, or None."""
        for statement in reversed(self.node.body):
            match get_bindings(statement).get(name):
                case ast.ImportFrom(names=aliases) as import_statement:
                    module = self.package.resolve_import(import_statement, self.file)
                    original_name = next(
                        alias.name for alias in aliases if name == (alias.asname or alias.name)
                    )
                    return module.find_binding(original_name) if module else None
                case ast.AST() as bound_node:
                    return self, bound_node
        return self.outer.find_binding(name) if self.outer else None

    def get_binding(self, name: str) -> "tuple[Scope, ast.AST]":
        """Like `find_binding`, but raises `BadInput` if `name` is undefined."""
        if binding := self.find_binding(name):
            return binding
        raise self.build_error(f"`{name}` is not defined")

    def enter_definition(self, node: Definition) -> "Scope":
        return replace(self, node=node, outer=self)

    def __getitem__(self, name: str) -> "Scope":
        """Return the scope of the class or function `name`."""
        scope, node = self.get_binding(name)
        if not isinstance(node, ast.ClassDef | ast.FunctionDef):
            raise scope.build_unsupported_error(node)
        return scope.enter_definition(node)

    def get_constant(self, name: str, substitutions: Mapping[str, Any] | None = None) -> Any:
        scope, node = self.get_binding(name)
        return scope.evaluate_node(node, substitutions)

    def get_return_value(self) -> Any:
        """Evaluate the expression in this function's final `return` statement."""
        last_statement = self.node.body[-1]
        return self.evaluate_node(
            last_statement.value
            if isinstance(last_statement, ast.Return) and last_statement.value
            else last_statement
        )

    def list_parameters(self) -> list[tuple[ast.arg, ast.expr | None]]:
        """Return each parameter of this function with its default, or None if there is no default."""
        if not isinstance(self.node, ast.FunctionDef):
            raise self.build_error("a function was expected")
        arguments = self.node.args
        positional = [*arguments.posonlyargs, *arguments.args]
        defaults = [*[None] * (len(positional) - len(arguments.defaults)), *arguments.defaults]
        return list(
            zip([*positional, *arguments.kwonlyargs], [*defaults, *arguments.kw_defaults], strict=True)
        )

    def get_parameter_default(self, name: str) -> Any:
        for parameter, default in self.list_parameters():
            if parameter.arg == name and default:
                return self.evaluate_node(default)
        raise self.build_error(f"`{name}` has no default")

    def extract_template(self, substitutions: Mapping[str, str]) -> str:
        """Evaluate the first f-string or concatenation that uses every key of `substitutions`."""
        for node in self.walk_nodes():
            if isinstance(node, ast.JoinedStr | ast.BinOp):
                expressions = {ast.unparse(part) for part in ast.walk(node) if isinstance(part, ast.expr)}
                if expressions >= substitutions.keys():
                    return str(self.evaluate_node(node, substitutions))
        raise self.build_error(f"no text is built from {' and '.join(f'`{part}`' for part in substitutions)}")

    def evaluate_node(self, node: ast.AST, substitutions: Mapping[str, Any] | None = None) -> Any:
        """Evaluate an expression of literals and named constants.

        A call to a class with only keyword arguments evaluates to a dict of those arguments.

        Args:
            node: The expression.
            substitutions: Values of subexpressions, keyed by their source text.

        Raises:
            BadInput: The expression cannot be evaluated statically.
        """
        if substitutions and (source := ast.unparse(node)) in substitutions:
            return substitutions[source]

        def evaluate_child(part: ast.AST) -> Any:
            return self.evaluate_node(part, substitutions)

        match node:
            case ast.Constant(value=str() | int() | float() | None as constant):
                return constant
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -evaluate_child(operand)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [evaluate_child(item) for item in items]
            case ast.Dict(keys=keys, values=items) if all(keys):
                return {
                    evaluate_child(key): evaluate_child(item)
                    for key, item in zip(keys, items, strict=True)
                    if key
                }
            case ast.Name(id=name):
                return self.get_constant(name)
            case ast.JoinedStr(values=parts):
                return "".join(evaluate_child(part) for part in parts)
            case ast.FormattedValue(value=inner_node, conversion=-1, format_spec=None):
                return str(evaluate_child(inner_node))
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                return evaluate_child(left) + evaluate_child(right)
            case ast.Call(func=ast.Attribute(value=text, attr="strip"), args=[]):
                return evaluate_child(text).strip()
            case ast.Call(func=ast.Name(id=name), args=[], keywords=keywords) if name[0].isupper() and all(
                keyword.arg for keyword in keywords
            ):
                return {keyword.arg: evaluate_child(keyword.value) for keyword in keywords}
        raise self.build_unsupported_error(node)
