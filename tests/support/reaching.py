"""Finds code that reaches through one of our objects to get at another, by their annotated types.

A part is an object that does things, such as the rig or the recorder. Data may be read through.
"""

import ast
import re

PACKAGES_WITH_PARTS = ("running", "plugin", "loads", "fleet")
DATA = re.compile("Struct|NamedTuple|dataclass|frozen=True")  # in a class's heading
COUNTED_AS_PARTS = {"Discovery", "Parts", "Shared"}  # dataclasses that others could hide behind
COUNTED_AS_DATA = {"Device"}  # CUDA's handle of a card, which all that is allocated on it carries
# These own parts, and may hand one over: as an argument, a result, or for an object to keep.
OWNERS = {"Session", "Run", "Parts", "Shared"}
MAY_HAND_OVER = {("Rig", "discovery"), ("GpuHooks", "session")}
# The types of variables that have no annotation to go by.
USUAL_NAMES = {"rig": ("rig", "Rig"), "runner": ("runner", "Runner")}


class Types:
    """The classes of some modules, and the types of their members.

    A class is known as (the last word of its module's name, its own name).
    """

    def __init__(self, modules):
        """`modules` maps a dotted name within the package to its syntax tree."""
        self.modules = modules
        self.names = {module: _names_in(module, tree) for module, tree in modules.items()}
        self.members, self.bases, self.methods, self.parts = {}, {}, set(), set()
        self.returned = {}  # by each function of a module
        for _ in range(2):  # a member's type can come from a class that is read later
            for module, tree in modules.items():
                for node in tree.body:
                    if isinstance(node, ast.ClassDef):
                        self._read_class(module, node)
                    elif isinstance(node, ast.FunctionDef):
                        names = self.names[module]
                        self.returned[names[node.name]] = _annotated(node.returns, names)

    def reaches(self):
        """Yield (module, code) for each place that takes a part from another part."""
        for module, tree in self.modules.items():
            for owner, function in _functions(tree, self.names[module]):
                scope = self._scope(module, owner, function)
                handed_over = _handed_over(function)
                for node in ast.walk(function):
                    if isinstance(node, ast.Attribute) and self._is_reach(
                        node, scope, node in handed_over
                    ):
                        yield module, ast.unparse(node)

    def _is_reach(self, node, scope, is_handed_over):
        holder = self._type_of(node.value, scope)
        if holder not in self.parts or _is_self(node.value):
            return False
        declarer = self._declarer(holder, node.attr)
        if (declarer, node.attr) in self.methods or self._type_of(node, scope) not in self.parts:
            return False
        may_hand_over = holder[1] in OWNERS or (holder[1], node.attr) in MAY_HAND_OVER
        return not (may_hand_over and is_handed_over)

    def _read_class(self, module, node):
        names = self.names[module]
        kind = names[node.name]
        members = self.members.setdefault(kind, {})
        self.bases[kind] = [_annotated(base, names) for base in node.bases]
        heading = " ".join(map(ast.unparse, node.bases + node.keywords + node.decorator_list))
        is_data = DATA.search(heading) and node.name not in COUNTED_AS_PARTS
        if (
            module.startswith(PACKAGES_WITH_PARTS)
            and not is_data
            and node.name not in COUNTED_AS_DATA
        ):
            self.parts.add(kind)
        for item in node.body:
            if isinstance(item, ast.AnnAssign):
                members[item.target.id] = _annotated(item.annotation, names)
            elif isinstance(item, ast.FunctionDef):
                members[item.name] = _annotated(item.returns, names)
                if not any("property" in ast.unparse(x) for x in item.decorator_list):
                    self.methods.add((kind, item.name))
                if item.name == "__init__":
                    self._scope(module, kind, item)

    def _scope(self, module, owner, function):
        """Return the types of a function's variables, and learn those that it sets on `self`."""
        names = self.names[module]
        scope = {**USUAL_NAMES, **names, "self": owner}
        nodes = list(ast.walk(function))
        for node in nodes:
            if isinstance(node, ast.arg) and node.annotation:
                scope[node.arg] = _annotated(node.annotation, names)
        for node in nodes:
            for target, value in _assignments(node):
                if isinstance(node, ast.AnnAssign):
                    kind = _annotated(node.annotation, names)
                else:
                    kind = self._type_of(value, scope)
                if kind and isinstance(target, ast.Name):
                    scope[target.id] = kind
                elif kind and owner and _is_own_attribute(target):
                    self.members[owner][target.attr] = kind
        return scope

    def _type_of(self, node, scope):
        if isinstance(node, ast.Name):
            return scope.get(node.id)
        if isinstance(node, ast.Call):
            if getattr(node.func, "id", None) == "closing":
                return self._type_of(node.args[0], scope)
            called = self._type_of(node.func, scope)
            return self.returned.get(called, called)
        if isinstance(node, ast.Attribute):
            declarer = self._declarer(self._type_of(node.value, scope), node.attr)
            return declarer and self.members[declarer][node.attr]
        return None

    def _declarer(self, kind, member):
        """Return the class, or the base of it, that has this member."""
        if member in self.members.get(kind, ()):
            return kind
        found = (self._declarer(base, member) for base in self.bases.get(kind, ()))
        return next(filter(None, found), None)


def _names_in(module, tree):
    names = {}
    for statement in tree.body:
        for node in statement.body if isinstance(statement, ast.If) else [statement]:
            if isinstance(node, ast.ImportFrom) and node.module:
                names.update({x.name: (node.module.split(".")[-1], x.name) for x in node.names})
            elif isinstance(node, ast.ClassDef | ast.FunctionDef):
                names[node.name] = (module.split(".")[-1], node.name)
    return names


def _annotated(node, names):
    """Return the class that an annotation names, as X, "X" or X | None."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        node = ast.parse(node.value, mode="eval").body
    if isinstance(node, ast.BinOp):
        node = node.left
    return names.get(getattr(node, "id", None))


def _functions(tree, names):
    for node in tree.body:
        if isinstance(node, ast.FunctionDef):
            yield None, node
        elif isinstance(node, ast.ClassDef):
            yield from ((names[node.name], x) for x in node.body if isinstance(x, ast.FunctionDef))


def _assignments(node):
    """Yield each target and value of an assignment, or of a `with ... as`."""
    if isinstance(node, ast.AnnAssign):
        yield node.target, node.value
    elif isinstance(node, ast.withitem):
        yield node.optional_vars, node.context_expr
    elif isinstance(node, ast.Assign):
        for target in node.targets:
            if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                yield from zip(target.elts, node.value.elts, strict=False)
            else:
                yield target, node.value


def _handed_over(function):
    """Return the expressions that a function passes on or returns, or that an __init__ keeps."""
    found = set()
    for node in ast.walk(function):
        if isinstance(node, ast.Call):
            found.update(node.args, (keyword.value for keyword in node.keywords))
        elif isinstance(node, ast.Return):
            found.add(node.value)
        elif function.name == "__init__":
            found.update(value for target, value in _assignments(node) if _is_own_attribute(target))
    return found


def _is_self(node):
    return isinstance(node, ast.Name) and node.id == "self"


def _is_own_attribute(node):
    return isinstance(node, ast.Attribute) and _is_self(node.value)
