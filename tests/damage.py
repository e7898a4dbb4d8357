"""For fuzzing: a document that is sound but for one field, which gets further into a reader than random text does."""

import copy

from hypothesis import strategies as st

ODD_VALUES = (None, "", "x", -1, 0, 1e30, -1e308, 10**18, 10**30, True, [], {}, ["x"], {"x": None})


@st.composite
def damaged(draw, document):
    document = parent = copy.deepcopy(document)
    while True:
        key = draw(st.sampled_from(list(parent) if isinstance(parent, dict) else range(len(parent))))
        if not (parent[key] and isinstance(parent[key], dict | list)) or draw(st.integers(0, 4)) == 4:
            break
        parent = parent[key]
    parent[key] = draw(st.sampled_from(ODD_VALUES))
    return document
