"""Remote actors. docs/architecture.md describes the protocol that this side speaks."""
