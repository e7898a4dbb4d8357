"""The autoscaler service. It depends on no particular provider or web framework."""
