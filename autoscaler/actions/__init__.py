"""Carries out a plan's actions, on threads other than the loop's."""
