"""The one way in which nodes are replaced, whatever the cause: add room, wait for it, and drain."""
