"""Our speed beside that of the plain way."""
