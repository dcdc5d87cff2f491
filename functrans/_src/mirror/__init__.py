"""Modules with a library's names, and the stand-ins for its objects. Each is made when it is first asked for."""
