"""Apps as Python sees them, and the interpreter's side of components and plug-ins."""
