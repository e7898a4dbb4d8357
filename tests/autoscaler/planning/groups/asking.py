"""A helper for the tests that use `two_choices`."""


def ask(world, pods=1, **options):
    """Adds pods, and lets the plan after the purchase see it."""
    world.pods("web", pods, cpu=3, **options)
    grown = world.step().grown
    assert world.step().grown == {}
    return grown
