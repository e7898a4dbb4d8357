"""The service. It knows no particular provider and no web framework."""
