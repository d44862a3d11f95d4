"""Results are values and storage: they reach the reports only to show themselves."""

import ast

from tests.helpers import ROOT, STORED, run_python


def imports(node, scope=()):
    """Yield the full name of everything imported, with the class and function that import it."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Import | ast.ImportFrom):
            module = getattr(child, "module", None) or ""
            yield from ((f"{module}.{alias.name}", ".".join(scope)) for alias in child.names)
        named = isinstance(child, ast.ClassDef | ast.FunctionDef)
        yield from imports(child, (*scope, child.name) if named else scope)


def test_only_plot_and_text_import_the_reports():
    places = {
        scope
        for file in (ROOT / "bnn_equiv" / "results").glob("*.py")
        for name, scope in imports(ast.parse(file.read_bytes()))
        if "reports" in name.split(".")
    }
    assert places == {"Result.plot", "Result.text", "SweepResult.plot"}


def test_loading_needs_no_reports_and_printing_needs_neither_jax_nor_matplotlib():
    printed = run_python(
        f"import sys, bnn_equiv; result = bnn_equiv.load({str(STORED)!r})\n"
        "print('bnn_equiv.reports' in sys.modules)\n"
        "print(len(repr(result)) > 0, 'jax' in sys.modules, 'matplotlib' in sys.modules)"
    )
    assert printed.split() == ["False", "True", "False", "False"]
