"""Split a formula into a response, terms and factors."""

import ast
import re
from collections.abc import Collection
from dataclasses import dataclass

import patsy
import patsy.parse_formula

_STRING = r"""'[^']*'|"[^"]*\""""
_DOT = re.compile(rf"""{_STRING}|(?P<dot>(?<![\w.)\]'"])\.(?![\w.]))""")


@dataclass(frozen=True)
class Factor:
    """`function_name` is that of a formula function such as `f` or `C`, or None for a Python expression."""

    code: str
    function_name: str | None
    tree: ast.expr

    @property
    def call(self) -> ast.Call:
        assert isinstance(self.tree, ast.Call)
        return self.tree

    @property
    def subject(self) -> ast.expr:
        """A formula function's first argument, or the whole expression."""
        return self.call.args[0] if self.function_name else self.tree

    @property
    def name(self) -> str:
        return format_variable_name(self.subject)


@dataclass(frozen=True)
class ParsedFormula:
    response: Factor | None
    terms: tuple[tuple[str, ...], ...]
    factors: dict[str, Factor]


def parse_formula(formula: str, function_names: Collection[str], *, has_response: bool) -> ParsedFormula:
    """The left side is one Python expression, so that `y - base` is arithmetic."""
    left_side, right_side = split_formula(formula)
    terms = parse_terms(right_side)
    if not terms:
        raise ValueError(f"The formula {formula!r} has no terms on its right side.")
    factors = {code: parse_factor(code, function_names) for term in terms for code in term}
    if not has_response:
        return ParsedFormula(None, terms, factors)
    response = parse_factor(patsy.EvalFactor(left_side).code, function_names) if left_side else None
    if response is None or response.function_name not in (None, "Surv") or isinstance(response.tree, ast.Constant):
        raise ValueError(f"The formula needs one numeric response before '~', as in 'y ~ f(X)'; got {formula!r}.")
    return ParsedFormula(response, terms, factors)


def split_formula(formula: str) -> tuple[str, str]:
    """Split at the first `~` outside strings and brackets."""
    if not isinstance(formula, str):
        raise TypeError(f"formula must be a string such as 'y ~ f(X) + age', not {type(formula).__name__}.")
    depth = 0
    for token in re.finditer(rf"{_STRING}|[][(){{}}~]", formula):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if token[0] == "~" and not depth:
            return " ".join(formula[: token.start()].splitlines()).strip(), formula[token.end() :].strip()
    return "", formula.strip()


def parse_terms(right_side: str) -> tuple[tuple[str, ...], ...]:
    """Return each term's factor codes. The intercept has none."""
    try:
        description = patsy.ModelDesc.from_formula(f"~ {right_side}")
    except patsy.PatsyError as error:
        hint = " Write powers with ** in place of ^." if "^" in right_side else ""
        raise ValueError(f"Cannot read the formula: {error}{hint}") from None
    return tuple(tuple(factor.code for factor in term.factors) for term in description.rhs_termlist)


def has_dot(text: str) -> bool:
    return any(match["dot"] for match in _DOT.finditer(text))


def replace_dot(text: str, replacement: str) -> str:
    """Substitute for each `.` that stands alone, as in R's `y ~ .`."""
    return _DOT.sub(lambda match: replacement if match["dot"] else match[0], text)


def update_formula_text(formula: str, change: str) -> str:
    """Apply a change such as ``". ~ . + z - age"``, as R's `update.formula` does."""
    (old_left, old_right), (new_left, new_right) = split_formula(formula), split_formula(change)
    left_side = old_left if new_left in ("", ".") else replace_dot(new_left, f"({old_left})")
    # A leading dot needs no parentheses, inside which the old formula's `- 1` would be ignored.
    is_appended = re.match(r"\.\s*([-+]|$)", new_right)
    terms = parse_terms(replace_dot(old_right + new_right[1:] if is_appended else new_right, f"({old_right})"))
    _validate_removed_terms(change, new_right, old_right)
    right_side = " + ".join(":".join(term) for term in terms if term)
    return f"{left_side} ~ {right_side or 1}" + ("" if () in terms else " - 1")


def _validate_removed_terms(change: str, new_right: str, old_right: str) -> None:
    """Subtracting a term that the formula lacks would return the same model."""
    code = replace_dot(new_right, f"({old_right})")
    node = patsy.parse_formula.parse_formula(code).args[-1]
    while node.type in ("+", "-") and len(node.args) == 2:
        is_removal, (node, operand) = node.type == "-", node.args
        if is_removal:
            kept, removed = (parse_terms(each.origin.relevant_code()) for each in (node, operand))
            if any(removed) and not {*map(frozenset, filter(None, removed))} & {*map(frozenset, kept)}:
                raise ValueError(
                    f"The change {change!r} removes {operand.origin.relevant_code()!r}, which is not a term of "
                    f"{old_right!r}. Write the term as it is there, with its arguments."
                )


def parse_factor(code: str, function_names: Collection[str]) -> Factor:
    try:
        tree = ast.parse(code, mode="eval").body
    except SyntaxError:
        raise ValueError(
            f"Cannot read {code!r} in the formula, whose terms are Python code. Write C(g) for as.factor(g), "
            'g.isin([1, 2]) for %in%, and odd names as Q("my name").'
        ) from None
    for node in ast.walk(tree):
        if isinstance(node, ast.BitXor):
            raise ValueError(f"In {code!r}, ^ is Python's exclusive or. Write a power with **, as in I(x**2).")
        if node is not tree and (name := get_called_name(node)) in function_names:
            raise ValueError(f"In {code!r}, {name}() is inside an expression. It must stand alone or in ':'.")
    if isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.BitOr):
        group = ast.unparse(tree.right)
        raise ValueError(f"Write the random effects ({code}) as re({group}) or re({group}):x, or pass groups=.")
    function_name = get_called_name(tree)
    # `te` of spline bases, as in te(cr(a), cc(b)), is patsy's unpenalized tensor product.
    is_patsy_tensor = function_name == "te" and any(
        get_called_name(node) in ("bs", "cr", "cc") for node in ast.walk(tree)
    )
    if function_name not in function_names or is_patsy_tensor:
        return Factor(code, None, tree)
    factor = Factor(code, function_name, tree)
    if not factor.call.args:
        raise ValueError(f"{code} needs a variable as its first argument.")
    return factor


def get_called_name(node: ast.AST) -> str | None:
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None


def get_column_name(node: ast.AST) -> str | None:
    """Return the column that `age`, `Q("my curve")` or R's `Sepal.Length` would name."""
    match node:
        case ast.Name(name) | ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
            return name
        case ast.Attribute(ast.Name() | ast.Attribute() as parent, attribute) if stem := get_column_name(parent):
            return f"{stem}.{attribute}"
    return None


def format_variable_name(node: ast.expr) -> str:
    return get_column_name(node) or ast.unparse(node)


def format_column_reference(name: str) -> str:
    """Return the code that names a column in a formula."""
    try:
        is_plain = get_column_name(ast.parse(name, mode="eval").body) == name
    except SyntaxError:
        is_plain = False
    return name if is_plain else f"Q({name!r})"


def list_variable_names(tree: ast.AST) -> list[str]:
    """Return the names in `tree` that are not called."""
    nodes = list(ast.walk(tree))
    called_nodes = [node.func for node in nodes if isinstance(node, ast.Call)]
    return [name for node in nodes if node not in called_nodes and (name := get_column_name(node))]


def parse_condition(text: str) -> ast.expr:
    """Parse a row filter in which `&` and `|` bind as loosely as `and` and `or`, as in R and `DataFrame.query`."""
    operators = {"&": " and ", "|": " or ", "!": " not "}
    words = re.sub(rf"{_STRING}|&+|\|+|!(?!=)", lambda match: operators.get(match[0][0], match[0]), text)
    try:
        return _ElementwiseLogic().visit(ast.parse(words.strip(), mode="eval").body)  # type: ignore[no-any-return]
    except SyntaxError:
        raise ValueError(f"subset must be a boolean array or an expression such as 'age > 50'; got {text!r}.") from None


class _ElementwiseLogic(ast.NodeTransformer):
    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        result, *operands = map(self.visit, node.values)
        for operand in operands:
            result = ast.BinOp(result, ast.BitAnd() if isinstance(node.op, ast.And) else ast.BitOr(), operand)
        return result  # type: ignore[no-any-return]

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        return ast.UnaryOp(ast.Invert() if isinstance(node.op, ast.Not) else node.op, self.visit(node.operand))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        operands, comparisons = [node.left, *node.comparators], list[ast.expr]()
        for left, operator, right in zip(operands, node.ops, operands[1:], strict=False):
            if isinstance(operator, ast.In | ast.NotIn):
                membership = ast.Call(ast.Attribute(left, "isin"), [right], [])
                comparisons.append(
                    membership if isinstance(operator, ast.In) else ast.UnaryOp(ast.Invert(), membership)
                )
            else:
                comparisons.append(ast.Compare(left, [operator], [right]))
        return comparisons[0] if len(comparisons) == 1 else self.visit_BoolOp(ast.BoolOp(ast.And(), comparisons))
