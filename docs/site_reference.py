"""A Griffe extension that shows mkdocstrings the package as its users see it."""

import griffe

# Users are given instances of the other classes, so their constructors are not shown.
MADE_BY_USERS = ("Custom", "Operator", "Symmetric")  # Symmetric is the base of Operator


class PublicView(griffe.Extension):
    def on_package(self, *, pkg, **kwargs):
        """Add the names that load on first use, a jitted function's methods, and those that Operator inherits."""
        for name, alias in pkg["_surface"].members.items():
            if name not in pkg.modules:
                pkg.set_member(name, griffe.Alias(name, alias.target_path))
        operator = pkg["curvature.Operator"].final_target
        for name, inherited in list(operator.inherited_members.items()):
            operator.set_member(name, inherited)
        jitted = pkg["_src.transforms.jit.jitted"]
        for name in ("explain", "clear_cache"):
            method = jitted["Jitted"][name]
            del method.parameters["self"]
            jitted["jit"].set_member(name, griffe.Alias(name, method))

    def on_class(self, *, cls, **kwargs):
        if cls.name not in MADE_BY_USERS:
            cls.members.pop("__init__", None)
        is_record = "dataclass" in cls.labels or "NamedTuple" in map(str, cls.bases)
        if is_record and cls.docstring and cls.name != "Structure":  # its `nodes` are not for users
            fields = [
                f"`{name}`"
                for name, member in cls.members.items()
                if member.is_attribute and name[0] != "_" and "property" not in member.labels
            ]
            if fields:
                cls.docstring.value += f"\n\nFields: {', '.join(fields)}."
