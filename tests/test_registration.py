"""Whatever the apps register is a call in one of their two `ready()` methods."""

import ast
import re

from tests.support.stack import ROOT

#: The modules that act as they are imported, each with why it may.
EXCEPTIONS = {
    "workers/admin/__init__.py": "Django finds an app's admin pages by importing it",
    "schedulers/templatetags/onbeat.py": "Django finds template tags by importing it",
    "schedulers/models/scheduler.py": "It adds fields to its own model",
    "schedulers/definition_files/syntax.py": "It sets up its own class",
    "schedulers/operations/declared.py": "It warns at exit if Django was never set up, when no ready() has run",
    "workers/testing/__init__.py": "It sets Django up for a test that has no project",
}
REGISTERING = re.compile(r"register|connect|receiver|\bon_|task\b")


def acts(statement):
    """Whether this statement of a module does more than define a name."""
    match statement:
        case ast.If(test=test, body=body, orelse=orelse):
            return "__name__" not in ast.unparse(test) and any(map(acts, body + orelse))
        case ast.FunctionDef(decorator_list=decorators) | ast.ClassDef(decorator_list=decorators):
            return any(REGISTERING.search(ast.unparse(getattr(each, "func", each))) for each in decorators)
        case ast.Assign(targets=[ast.Attribute() | ast.Subscript()]) | ast.AugAssign(target=ast.Attribute()):
            return True
    return isinstance(statement, ast.For | ast.With) or (
        isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)
    )


def test_no_module_registers_anything_by_being_imported():
    modules = [path for app in ("schedulers", "workers") for path in (ROOT / app).rglob("*.py")]
    acting = {str(path.relative_to(ROOT)) for path in modules if any(map(acts, ast.parse(path.read_bytes()).body))}
    assert acting == EXCEPTIONS.keys()
