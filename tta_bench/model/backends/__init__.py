"""The backends that serve a method's queries."""
