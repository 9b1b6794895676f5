"""Takes a condition out of a rule, to see whether the tester notices."""

import ast
import contextlib
import inspect
import textwrap
import types


def _weakenings(tree):
    """For each guard: its text, its `if` statement, and the test of that statement without it."""
    for statement in [node for node in ast.walk(tree) if isinstance(node, ast.If)]:
        gives_up = ast.unparse(statement.body[0]) in ("return None", "return", "raise HoldBack")
        test = statement.test
        is_list = isinstance(test, ast.BoolOp) and isinstance(test.op, ast.Or if gives_up else ast.And)
        terms = test.values if is_list else [test]
        for term in terms:
            # Matching an op or binding a name is the rule's pattern, and sharing decides only what pays.
            text = ast.unparse(term)
            if not any(part in text for part in (":=", ".op ", "is None", "is not None", "is_private")):
                rest = [ast.Constant(not gives_up) if other is term else other for other in terms]
                yield text, statement, ast.BoolOp(test.op, rest) if is_list else rest[0]


def _parsed(rule):
    return ast.parse(textwrap.dedent(inspect.getsource(rule.propose)))


def guards_of(rule):
    return [] if rule.propose.__closure__ else [text for text, _, _ in _weakenings(_parsed(rule))]


@contextlib.contextmanager
def without_guard(rule, index):
    tree, original = _parsed(rule), rule.propose.__code__
    _, statement, statement.test = list(_weakenings(tree))[index]
    module = compile(ast.fix_missing_locations(tree), original.co_filename, "exec")
    rule.propose.__code__ = next(code for code in module.co_consts if isinstance(code, types.CodeType))
    try:
        yield
    finally:
        rule.propose.__code__ = original
