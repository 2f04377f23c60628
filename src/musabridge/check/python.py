"""Reads Python: its imports, calls and values, each with what guards it."""

import ast
import re
import sys
import warnings
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from musabridge.check import conditions, manifests, rules
from musabridge.check.context import Context, errors_caught, errors_named
from musabridge.check.modules import ROOT, Modules, node_of
from musabridge.check.names import Bindings, Names
from musabridge.check.reading import Effect, Guard, Link, Problem, Reading, Site
from musabridge.check.target import Target

Function = ast.FunctionDef | ast.AsyncFunctionDef
# A class's own scope holds what runs when it is constructed, and when the result is called.
_RUN_WITH_THE_CLASS = ("__init__", "__new__", "__post_init__", "__call__", "forward")
_EXITS = ("sys.exit", "os._exit", "exit", "quit")
# So may anything that is called outside a function.
_CALL_THEIR_ARGUMENTS = ("partial", "register", "spawn")
_READ_OPTIONS = ("bf16", "env", "providers")
_IMPORTERS = ("importlib.import_module", "__import__")
_OPENERS = ("ctypes.CDLL", "ctypes.cdll.LoadLibrary")
_ENVIRONMENT = re.compile(r"(?i).*(env|environ|environment|env_vars)")
_OPTIONAL_IMPORTS = re.compile(r"(?i).*(optional|safe|try|maybe)_?import")


class PythonReader:
    """Reads a file, or a notebook's cells one after another."""

    def __init__(self, file: PurePath, modules: Modules, target: Target) -> None:
        self.reading = Reading()
        self._node, self._target = node_of(file), target
        self._is_setup = file.name == "setup.py"
        self._names = Names(file, modules)
        self._facts = conditions.facts(target)
        # Functions are read after the code around them, whose later names they can use.
        self._waiting: list[tuple[Function, Context, Bindings, str]] = []

    def read(self, source: bytes | str) -> None:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Those about the project's escape sequences.
                tree = ast.parse(source)
            self._block(tree.body, Context())
            self._read_functions()
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            self._waiting.clear()
            self.reading.add_unreadable(
                "Python {}.{} cannot parse this: {}.".format(*sys.version_info[:2], _cause(error)),
                "Mend it, save it as UTF-8 or declare its encoding, or check with the Python that it is for.",
                getattr(error, "lineno", None),
            )
        else:
            self._drop_links_to_data()
            if self._is_setup:
                manifests.read_setup(tree, self._target, self.reading)

    def _drop_links_to_data(self) -> None:
        """Most calls such as `self.norm(x)` lead to no method, and would only cost time later."""
        scopes, prefix = self.reading.scopes, f"{self._node}."
        self.reading.links = {
            link
            for link in self.reading.links
            if not link.node.startswith(prefix) or link.node.removeprefix(self._node) in scopes
        }

    def _read_functions(self) -> None:
        module = self._names.bindings
        while self._waiting:
            function, context, outer, owner = self._waiting.pop()
            bindings = self._names.bindings = dict(outer)
            given = function.args
            parameters = [*given.posonlyargs, *given.args, *given.kwonlyargs]
            for parameter in parameters:
                bindings.pop(parameter.arg, None)
            if owner and parameters and parameters[0].arg in ("self", "cls"):
                bindings[parameters[0].arg] = self._node + owner
            self._values([*given.defaults, *filter(None, given.kw_defaults)], context)
            self._block(function.body, context)
        self._names.bindings = module

    def _note(self, problems: Iterable[Problem], node: ast.stmt | ast.expr, context: Context) -> None:
        for problem in problems:
            self.reading.sites.append(
                Site(problem, node.lineno, context.guard_against(problem.raises), context.scope)
            )

    def _link(self, meaning: str | None, context: Context) -> None:
        if meaning and meaning.startswith(ROOT):
            self.reading.links.add(Link(context.scope, meaning, context.guard_against(ModuleNotFoundError)))

    def _block(self, body: Sequence[ast.stmt], context: Context, owner: str = "") -> None:
        """`owner` is the scope of the class whose body this is."""
        for node in body:
            match node:
                case ast.Expr(value) | ast.AugAssign(value=value):
                    self._expression(value, context)
                case ast.Assign(targets, value):
                    self._assignment(targets, value, context)
                case ast.If():
                    context = self._if(node, context, owner)
                case ast.Return(result):
                    self._values([result] if result else [], context)
                case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                    self._definition(node, context, owner)
                case ast.AnnAssign(target, _, result):
                    if result:
                        self._assignment([target], result, context)
                case ast.Import() | ast.ImportFrom():
                    self._import(node, context)
                case ast.With(items, inner) | ast.AsyncWith(items, inner):
                    self._block(inner, self._with(items, context), owner)
                case (
                    ast.For(_, value, inner, rest)
                    | ast.AsyncFor(_, value, inner, rest)
                    | ast.While(value, inner, rest)
                ):
                    self._expression(value, context)
                    self._block(inner + rest, context, owner)
                case ast.Assert(test):
                    self._expression(test, context)
                    self._demand(test, True, AssertionError, context)
                case ast.Match(value, cases):
                    self._expression(value, context)
                    for case in cases:
                        self._block(case.body, context.under(Guard.CONDITION), owner)
                case _ if hasattr(node, "handlers"):  # `try`, also with `except*`.
                    self._try(node, context, owner)  # type: ignore[arg-type]

    def _definition(self, node: Function | ast.ClassDef, context: Context, owner: str) -> None:
        for decorator in node.decorator_list:
            self._expression(decorator if isinstance(decorator, ast.Call) else _called(decorator), context)
        scope = (
            owner if owner and node.name in _RUN_WITH_THE_CLASS else f"{owner or context.scope}.{node.name}"
        )
        self.reading.scopes.add(scope)
        if not owner:
            self._names.bindings[node.name] = self._node + scope
        # What guards a definition guards its use, but a `try` around it catches nothing later.
        inside = context._replace(scope=scope, caught=())
        if isinstance(node, ast.ClassDef):
            for base in node.bases:
                self._link(self._names.meaning(base), inside)
            self._block(node.body, context, scope)
        else:
            self._waiting.append((node, inside, self._names.bindings, owner))

    def _import(self, node: ast.Import | ast.ImportFrom, context: Context) -> None:
        names = self._names
        for alias in node.names:
            if isinstance(node, ast.Import):
                meaning = names.module(alias.name)
                name = alias.asname or alias.name.partition(".")[0]
                bound = meaning if alias.asname else names.module(name)
                self._imported(meaning, node, context)
            elif module := names.module(node.module, node.level):
                name, bound = alias.asname or alias.name, names.member(module, alias.name)
                # Importing a function does not call it.
                self._imported(
                    module if module.startswith(ROOT) and not names.is_module(bound) else bound, node, context
                )
                if alias.name == "*":
                    names.import_all(module)
                elif not context.scope:
                    # Others may import it from here in turn.
                    self._link(bound, context._replace(scope=f".{name}"))
            else:
                continue
            if bound:
                names.bindings[name] = bound

    def _imported(self, module: str | None, node: ast.stmt | ast.expr, context: Context) -> None:
        if module and module.startswith(ROOT):
            self._link(module, context)
        elif module:
            self._note(rules.for_import(module, self._target), node, context)
            self.reading.imports.add(module.partition(".")[0])

    def _assignment(self, targets: Sequence[ast.expr], value: ast.expr, context: Context) -> None:
        self._values([value], context)
        meaning = self._names.meaning(value)
        for target in targets:
            if isinstance(target, ast.Subscript):
                if self._is_environment(target.value):
                    self._variable(target.slice, value, context)
            else:
                self._names.assign(target, meaning, is_sure=context.guard is Guard.NONE)

    def _is_environment(self, node: ast.expr) -> bool:
        return bool(
            _ENVIRONMENT.fullmatch(self._names.meaning(node) or "")
            or _ENVIRONMENT.fullmatch(_last_word(node))
        )

    def _variable(self, name: ast.expr | None, value: ast.expr, context: Context) -> None:
        if name and _text(name):
            self._note(rules.for_variable(_text(name), _text(value)), name, context)

    def _known(self, test: ast.expr) -> conditions.Known | None:
        return conditions.evaluate(test, lambda node: self._facts.get(self._names.meaning(node) or ""))

    def _branches(self, test: ast.expr, context: Context) -> tuple[Context, Context]:
        """Where the test is true, and where it is false."""
        if known := self._known(test):
            taken, other = context.under(known.guard), context.under(Guard.HANDLED)
            return (taken, other) if known.value else (other, taken)
        either = context.under(Guard.CONDITION)
        asked = either._replace(has_asked=True)
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            return either, asked if conditions.asks_for_a_package(test.operand) else either
        return asked if conditions.asks_for_a_package(test) else either, either

    def _if(self, node: ast.If, context: Context, owner: str) -> Context:
        """Returns the context of what follows, which a branch that leaves early guards too."""
        self._expression(node.test, context)
        self.reading.is_script |= conditions.is_main_check(node.test)
        if self._stops(node.body):
            self._demand(node.test, False, RuntimeError, context)
        when_true, when_false = self._branches(node.test, context)
        self._block(node.body, when_true, owner)
        self._block(node.orelse, when_false, owner)
        return when_false if isinstance(node.body[-1], ast.Return | ast.Continue | ast.Break) else context

    def _demand(self, test: ast.expr, wanted: bool, error: type[BaseException], context: Context) -> None:
        known = self._known(test)
        if known and known.asks_the_card and bool(known.value) is not wanted:
            card, level = self._target.card.name, "{}.{}".format(*self._target.level)
            message = f"The program demands more than the {card} has: that card counts as capability {level}."
            remedy = (
                "Add a path for such cards. If the code does not need what it asks for, lower the demand."
            )
            self._note(
                [Problem(Effect.BREAKS, "card", message, remedy, error)], test, context.under(known.guard)
            )

    def _stops(self, body: Sequence[ast.stmt]) -> bool:
        match body[-1]:
            case ast.Raise():
                return True
            case ast.Expr(ast.Call(function)):
                return (self._names.meaning(function) or _last_word(function)) in _EXITS
        return False

    def _try(self, node: ast.Try, context: Context, owner: str) -> None:
        caught = [
            error for each in node.handlers if not self._stops(each.body) for error in errors_caught(each)
        ]
        self._block(node.body, context._replace(caught=(*context.caught, *caught)), owner)
        for handler in node.handlers:
            self._block(handler.body, context.under(Guard.CONDITION), owner)
        goes_on = any(not self._stops(each.body) for each in node.handlers)
        self._block(
            node.orelse,
            context.under(Guard.CONDITION)._replace(has_asked=True) if goes_on else context,
            owner,
        )
        self._block(node.finalbody, context, owner)

    def _with(self, items: Sequence[ast.withitem], context: Context) -> Context:
        for item in items:
            self._expression(manager := item.context_expr, context)
            if isinstance(manager, ast.Call):
                if self._names.meaning(manager.func) == "contextlib.suppress":
                    context = context._replace(caught=(*context.caught, *errors_named(manager.args)))
                elif _OPTIONAL_IMPORTS.match(_last_word(manager.func)):
                    context = context._replace(has_asked=True)
        return context

    def _values(self, nodes: Iterable[ast.expr], context: Context) -> None:
        """Expressions whose results are used. A dtype that is only compared, or listed in a table, is not."""
        for node in nodes:
            if type(node) is ast.Constant:
                if node.value in rules.TEXTS:
                    self._note(rules.for_text(str(node.value), self._target), node, context)
            elif type(node) is ast.Name or type(node) is ast.Attribute:
                meaning = self._names.meaning(node)
                if meaning is None:
                    if type(node) is ast.Attribute and type(node.value) is not ast.Name:
                        self._expression(node.value, context)
                elif meaning.startswith("torch."):
                    self._note(rules.for_value(meaning, self._target), node, context)
            else:
                self._expression(node, context)

    def _expression(self, root: ast.AST, context: Context) -> None:
        # A loop, because a long sum or chain of calls is deeper than Python's stack. Most of the check's time
        # is spent here, so the commonest nodes come first and avoid the general walk.
        waiting = [root]
        while waiting:
            node = waiting.pop()
            if type(node) is ast.Name or type(node) is ast.Constant:
                continue
            if type(node) is ast.Attribute:
                waiting.append(node.value)
            elif type(node) is ast.Call:
                self._call(node, context)
                waiting.append(node.func)
            elif type(node) is ast.Subscript:
                waiting += node.value, node.slice
            elif type(node) is ast.BinOp:
                waiting += node.left, node.right
            elif type(node) is ast.Tuple or type(node) is ast.List:
                waiting += node.elts
            elif type(node) is ast.Compare:
                waiting += node.left, *node.comparators
            elif type(node) is ast.UnaryOp:
                waiting.append(node.operand)
            elif type(node) is ast.IfExp:
                waiting.append(node.test)
                when_true, when_false = self._branches(node.test, context)
                self._values([node.body], when_true)
                self._values([node.orelse], when_false)
            elif type(node) is ast.BoolOp:
                inner = context
                for operand in node.values[:-1]:
                    self._expression(operand, inner)
                    inner = self._branches(operand, inner)[isinstance(node.op, ast.Or)]
                self._expression(node.values[-1], inner)
            else:
                waiting += ast.iter_child_nodes(node)

    def _call(self, node: ast.Call, context: Context) -> None:
        self._values(node.args, context)
        if node.keywords:
            self._values([each.value for each in node.keywords], context)
            for keyword in node.keywords:
                if keyword.arg in _READ_OPTIONS:
                    self._option(keyword, context)
        word = _last_word(node.func)
        name = self._names.meaning(node.func) or word
        if not context.scope or word in _CALL_THEIR_ARGUMENTS:
            self._passed_on(node.args, context)
        if name.startswith(ROOT):
            self._link(name, context)
        elif name.startswith("torch."):
            self._torch_call(node, name, context)
        elif name in _IMPORTERS and node.args and _text(node.args[0])[:1].isalpha():
            self._imported(self._names.module(_text(node.args[0])), node, context)
        elif name in _OPENERS and node.args:
            self._note(rules.for_library(_text(node.args[0])), node, context)
        if word in ("putenv", "setdefault", "update"):
            self._environment_call(node, name, context)
        elif word == "bfloat16":
            self._note(rules.for_text(word, self._target), node, context)

    def _passed_on(self, arguments: Iterable[ast.expr], context: Context) -> None:
        """As `fire.Fire(main)` and `mp.spawn(train)` call what they are given."""
        for argument in arguments:
            if not isinstance(argument, ast.Call) and (meaning := self._names.meaning(argument)):
                self._link(meaning, context)
                self._note(
                    rules.for_refused_name(meaning, self._target), argument, context.under(Guard.CONDITION)
                )

    def _torch_call(self, node: ast.Call, name: str, context: Context) -> None:
        options = [each.arg for each in node.keywords if each.arg and not _is_off(each.value)]
        problems = rules.for_call(name, options, self._target)
        if problems and not (problems[0].effect is Effect.SLOWS and _is_on_cpu(node)):
            self._note(problems, node, context)

    def _option(self, keyword: ast.keyword, context: Context) -> None:
        match keyword:
            case ast.keyword("bf16", ast.Constant(True)):
                self._note(rules.for_text("bf16", self._target), keyword.value, context)
            case ast.keyword("providers", ast.List(providers)):
                self._values([each for each in providers if _text(each)], context)
            case ast.keyword("env", ast.Dict(names, values)):
                for name, value in zip(names, values, strict=True):
                    self._variable(name, value, context)

    def _environment_call(self, node: ast.Call, name: str, context: Context) -> None:
        if name != "os.putenv" and not (
            isinstance(node.func, ast.Attribute) and self._is_environment(node.func.value)
        ):
            return
        match node.args:
            case [key, value]:
                self._variable(key, value, context)
            case [ast.Dict() as table]:
                self._option(ast.keyword("env", table), context)
        for keyword in node.keywords:
            self._note(rules.for_variable(keyword.arg or "", _text(keyword.value)), keyword.value, context)


def _cause(error: BaseException) -> str:
    if isinstance(error, RecursionError | MemoryError):
        return "it is nested too deeply"
    return str(getattr(error, "msg", error)).rstrip(".")


def _called(function: ast.expr) -> ast.Call:
    return ast.copy_location(ast.Call(function, [], []), function)


def _last_word(node: ast.expr) -> str:
    return node.attr if type(node) is ast.Attribute else node.id if type(node) is ast.Name else ""


def _text(node: ast.expr) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _is_on_cpu(call: ast.Call) -> bool:
    parts = (each for each in ast.walk(call) if isinstance(each, ast.expr))
    return any(_last_word(each) in ("cpu", "from_numpy") or _text(each) == "cpu" for each in parts)


def _is_off(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and not node.value
