"""A Griffe extension that shows mkdocstrings the package as its users see it."""

import griffe

# Users are given instances of the other classes, so their constructors are not shown.
MADE_BY_USERS = ("Operator", "custom_gradient", "custom_jvp", "custom_vjp")


class PublicView(griffe.Extension):
    def on_package(self, *, pkg, **kwargs):
        for name, alias in pkg["_surface"].members.items():
            if name not in pkg.modules:
                pkg.set_member(name, griffe.Alias(name, alias.target_path))
        jitted = pkg["_src.transforms.jit.jitted"]
        for name in ("explain", "clear_cache"):
            jitted["jit"].set_member(name, griffe.Alias(name, jitted["Jitted"][name]))

    def on_class(self, *, cls, **kwargs):
        if cls.name not in MADE_BY_USERS:
            cls.members.pop("__init__", None)
