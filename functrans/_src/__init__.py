"""The engine. Nothing here is a stable interface; docs/architecture.md describes its layers."""
