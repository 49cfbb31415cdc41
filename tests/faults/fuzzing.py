"""Mutations of valid input. With SOAK=1 in the environment, each fuzz test runs far more examples."""

import json
import os
from itertools import pairwise

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

SOAK = os.environ.get("SOAK") == "1"

# JSON text, since Python would not write some of these.
ODD_VALUES = [
    *("null", "true", "false", "0", "-1", "1", "2", "1.5", "1e300", "1e999", "-1e999", "NaN"),
    *(str(2**63), str(10**30), "9" * 400, "9" * 5000),
    *('""', '" "', '"x"', '"nan"', '"inf"', '"\\ud800"', '"a\\u0000b"', '"\\u2028"', '"{"', '"error"'),
    *("[]", "{}", "[null]", "[[]]", '["x"]', "[{}]", '{"a":1e999}', '{"\\udc00":1}'),
    *("[" * depth + "]" * depth for depth in (65, 900, 5000)),
    *('{"a":' * depth + "1" + "}" * depth for depth in (64, 65, 100, 900)),
]
_ODD_BYTES = [b"\n", b"\r", b"\r\n", b"\n\n", b"\0", b"\xff", b"\xef\xbb\xbf", b"\xed\xa0\x80", b'"', b"\\", b"}", b" "]


def examples(quick, long):
    count = long if SOAK else quick
    return settings(max_examples=count, phases=[Phase.generate], suppress_health_check=list(HealthCheck))


def fuzz(quick, long):
    """The test gets `rng`, whose seed is Hypothesis's: drawing each choice would cost more than the test."""
    return lambda test: examples(quick, long)(given(rng=st.randoms(use_true_random=True))(test))


def split(rng, data):
    if len(data) < 2000 and rng.random() < 0.1:
        return [data[at : at + 1] for at in range(len(data))]
    cuts = sorted(rng.choices(range(len(data) + 1), k=rng.randint(1, 12)))
    return [data[start:stop] for start, stop in pairwise([0, *cuts, len(data)])]


def mutate_bytes(rng, data):
    start = rng.randint(0, len(data))
    stop = start + rng.choice([0, 1, 1, 5, 200])
    middle = rng.choice([b"", rng.randbytes(1), rng.choice(_ODD_BYTES), data[start:stop] * 2, None])
    return data[:start] if middle is None else data[:start] + middle + data[stop:]


def mutate_list(rng, items):
    """An item is dropped, repeated elsewhere, or moved."""
    items = list(items)
    if items:
        at, kind = rng.randrange(len(items)), rng.choice(["drop", "repeat", "move"])
        item = items[at] if kind == "repeat" else items.pop(at)
        if kind != "drop":
            items.insert(rng.choice([rng.randint(0, len(items)), len(items)]), item)
    return items


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


def mutate_json(rng, documents):
    """The documents as JSON text, with a few values dropped, made odd, or taken from elsewhere among them."""
    documents, odd = json.loads(json.dumps(documents)), {}
    for number in range(rng.choice([1, 1, 1, 2, 3])):
        if not (places := list(_places(documents))):
            break
        (holder, key), (source, name), dice = rng.choice(places), rng.choice(places), rng.random()
        if dice < 0.15:
            del holder[key]
        elif dice < 0.4:
            namesakes = [other[key] for other, found in places if found == key]
            holder[key] = json.loads(json.dumps(rng.choice([source[name], *namesakes])))
        else:
            key = name if dice < 0.5 and isinstance(holder, dict) and isinstance(name, str) else key
            holder[key], odd[f'"<odd {number}>"'] = f"<odd {number}>", rng.choice(ODD_VALUES)
    texts = [json.dumps(document) for document in documents]
    for mark, text in odd.items():
        texts = [one.replace(mark, text) for one in texts]
    return [text.encode() for text in texts]
