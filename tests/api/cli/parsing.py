"""Parses a command line as the service does, without starting anything."""

from api.cli.flags import held_warnings
from api.cli.main import service


def parse(*words):
    """The settings, and the warnings that would be logged."""
    context = service.make_context("nodetide", list(words))
    return context.params["settings"], held_warnings(context)
