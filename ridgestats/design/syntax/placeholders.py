"""In an operand's code, its column i is called `_column{i}`, whatever the name looks like."""

import ast


def placeholder(position: int) -> str:
    return f"_column{position}"


def is_column(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and node.id.startswith("_column")
