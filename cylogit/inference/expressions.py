"""What the text of a formula's factor, which is Python, says about its use of the columns."""

import ast
import re
from collections.abc import Collection, Iterator
from typing import Any

INTEGER = "__integer__"  # before a column's name: its exact values, where the plain name gives floats
FUNCTION = "__function__"  # before a called name: the function, where the plain name is a column or a variable

_FLOATS, _LEVELS, _BITS = range(3)  # what an expression is read as; an index counts as bits
_TAKES_LEVELS = ("C", "Categorical", "astype", "isin")
_MAY_NEED_INTEGERS = re.compile(rf"\b({'|'.join(_TAKES_LEVELS)})\(|[&|^[]")
_USES = re.compile(r"([\w.]+|[)\]`])[(\[]|[^\d\s(]\.[^\W\d]|@")  # calls, indices, attributes and matrix products
_ROW_BY_ROW = {"I", "C", "offset", "center", "scale", "poly", "bs", "log", "exp", "np.log", "np.exp", "np.sqrt"}


def unmarked(text: Any) -> str:
    """The text as the user wrote it."""
    return str(text).replace(INTEGER, "").replace(FUNCTION, "")


def is_offset(expression: str) -> bool:
    """Whether it is a call of ``offset``."""
    return unmarked(expression).startswith("offset(")


def plain_variable(expression: str) -> str:
    """The x of ``C(x)`` or ``C(x, ...)``; any other expression as it is."""
    match = re.fullmatch(r"C\((\w+)(, .*)?\)", unmarked(expression))
    return match[1] if match else expression


def is_plainly_row_by_row(expression: str, shadowed: Collection[str]) -> bool:
    """Whether it holds only arithmetic and well-known functions, none of which the caller has replaced."""
    return all(name in _ROW_BY_ROW and name not in shadowed for name in _USES.findall(expression))


def mark_integers(expression: str, names: Collection[str]) -> str:
    """Put INTEGER before these names wherever they are read as levels, bits or indices."""
    if not _MAY_NEED_INTEGERS.search(expression):
        return expression
    text, tree = _parse(expression)
    for start, end in sorted(_integer_places(tree, _FLOATS), reverse=True):
        is_quoted = text[start] in b"`'\""
        if text[start + is_quoted : end - is_quoted].decode() in names:
            text = text[: start + is_quoted] + INTEGER.encode() + text[start + is_quoted :]
    return text.decode()


def mark_functions(expression: str, names: Collection[str]) -> str:
    """Put FUNCTION before these names wherever they are called."""
    text, tree = _parse(expression)
    called = (node.func for node in ast.walk(tree) if isinstance(node, ast.Call) and isinstance(node.func, ast.Name))
    for start in sorted((name.col_offset for name in called if getattr(name, "id", "") in names), reverse=True):
        text = text[:start] + FUNCTION.encode() + text[start:]
    return text.decode()


def overlooked_names(expression: str) -> set[str]:
    """All the names, if formulaic may miss some: it does not look before a method, as in ``(x - 1).abs()``."""
    if not re.search(r"[)\]`]\.", expression):
        return set()
    text, tree = _parse(expression)
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    return {text[name.col_offset : name.end_col_offset].decode().strip("`").removeprefix(INTEGER) for name in names}


def _parse(expression: str) -> tuple[bytes, ast.AST]:
    """The bytes, which positions count, and the tree, in which a name in backticks is one name of that length."""
    text = expression.encode()
    return text, ast.parse(re.sub(rb"`[^`]*`", lambda quoted: b"_" * len(quoted[0]), text))


def _integer_places(node: Any, need: int) -> Iterator[tuple[int, Any]]:
    match node:
        case (ast.Name() as name) | ast.Call(ast.Name("Q"), [name]) if need:
            yield name.col_offset, name.end_col_offset
        case ast.Compare():
            need = _FLOATS
        case ast.BinOp(op=ast.BitAnd() | ast.BitOr() | ast.BitXor()):
            need = _BITS
        case ast.BinOp(ast.Constant(), ast.Mult(), _) | ast.BinOp(_, ast.Mult(), ast.Constant()):
            pass  # as in the code C(10 * a + b)
        case ast.BinOp(op=ast.Mult() | ast.Pow()) if need == _LEVELS:
            need = _FLOATS
        case ast.Call(ast.Name(function) | ast.Attribute(attr=function)) if function in _TAKES_LEVELS:
            need = need or _LEVELS
    for child in ast.iter_child_nodes(node):
        if not (isinstance(child, ast.Name) and child is getattr(node, "func", None)):
            yield from _integer_places(child, _BITS if child is getattr(node, "slice", None) else need)
