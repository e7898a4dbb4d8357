"""Evaluates a device selector's CEL expression, with Kubernetes' quantity and semver functions.

Import this module only when there is an expression to evaluate: the library takes about 20 MB of memory.
The library has no opaque types, so a quantity or version is passed as bytes that are equal if the values are.
"""

import math
import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings

from autoscaler.model.devices import Device, Version
from autoscaler.model.units import LARGEST, parse_thousandths

MAX_LENGTH = 10 * 1024
"""The API server's limit. The library adds its own: 32 levels of nesting and 10,000 iterations."""
MAX_VALUE_SIZE = 2**24
_MAX_MESSAGE = 200

_STRING = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""")
_SQUARING = re.compile(r"\.\s*(?:replace|join|format|flatten)\s*\(|\brange\s*\(")
_DOMAIN = re.compile(r"""(attributes|capacity)\s*\[\s*["']([^"']*)["']""")
_NUMBER = "(0|[1-9][0-9]*)"
_SEMVER = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-([0-9A-Za-z.-]+))?(?:\+[0-9A-Za-z.-]+)?")


def evaluate(expression: str, device: Device) -> bool | str:
    """Whether the device matches, or the error's message."""
    program = _compile(expression)
    if isinstance(program, str):
        return program
    try:
        result = program.eval(data={"device": _variable(expression, device)})
    except (RuntimeError, ValueError) as error:
        return _brief(error)
    value = result.value()
    if isinstance(value, bool):
        return value
    return _brief(value) if result.type() == cel.Type.ERROR else "its result is not a bool"


@lru_cache(maxsize=1024)
def _compile(expression: str) -> Any:
    """The program, or the error's message."""
    if len(expression) > MAX_LENGTH:
        return f"it is longer than {MAX_LENGTH} characters"
    # Each + can double the size of a string or list, and functions such as replace() can square it.
    code = _STRING.sub("", expression)
    size_bits = (math.log2(len(expression) + 64) + code.count("+")) * 2 ** min(len(_SQUARING.findall(code)), 8)
    if size_bits > math.log2(MAX_VALUE_SIZE):
        return "it could build too large a value"
    try:
        return _environment().compile(expression)
    except RuntimeError as error:
        return _brief(error)


def _brief(error: object) -> str:
    return re.sub(r"^[A-Z_]+: (ERROR: <input>:)?", "", str(error).partition("\n")[0])[:_MAX_MESSAGE]


def _variable(expression: str, device: Device) -> dict[str, Any]:
    maps: dict[str, dict[str, dict[str, Any]]] = {"attributes": {}, "capacity": {}}
    # A domain that the device lacks is an empty map, and no error.
    for field, domain in _DOMAIN.findall(expression):
        maps[field][domain] = {}
    attributes = [(key, _semver(one.version) if isinstance(one, Version) else one) for key, one in device.attributes]
    capacity = [(one.name, _from_thousandths(one.value)) for one in device.capacity]
    for field, values in (("attributes", attributes), ("capacity", capacity)):
        for key, value in values:
            domain, _, name = key.partition("/")
            maps[field].setdefault(domain, {})[name] = value
    return {"driver": device.driver, "allowMultipleAllocations": device.shareable, **maps}


def _from_thousandths(amount: int) -> bytes:
    return b"q%d" % amount


def _quantity(text: str) -> bytes:
    return _from_thousandths(parse_thousandths(text))


def _thousandths(value: bytes | int) -> int:
    if isinstance(value, int):
        return 1000 * value
    if not value.startswith(b"q"):
        raise ValueError("not a quantity")
    return int(value[1:])


def _is_integer(value: bytes) -> bool:
    return _thousandths(value) % 1000 == 0 and abs(_thousandths(value)) <= 1000 * LARGEST


def _as_integer(value: bytes) -> int:
    if not _is_integer(value):
        raise ValueError("cannot convert value to integer")
    return _thousandths(value) // 1000


def _semver(text: str, normalize: bool = False) -> bytes:
    if normalize:
        parts = text.removeprefix("v").split(".", 2)
        text = ".".join(re.sub(r"^0+(?=[0-9])", "", part) for part in (*parts, "0", "0")[:3])
    if not _SEMVER.fullmatch(text):
        raise ValueError(f"{text[:64]!r} is not a semantic version")
    return b"v" + text.partition("+")[0].encode()


def _precedence(value: bytes) -> tuple[Any, ...]:
    """Major, minor and patch, and then what sorts a pre-release before its release."""
    if not (found := value.startswith(b"v") and _SEMVER.fullmatch(value[1:].decode())):
        raise ValueError("not a semantic version")
    *numbers, pre_release = found.groups()
    parts = [(0, int(part)) if part.isdigit() else (1, part) for part in (pre_release or "").split(".")]
    return (*map(int, numbers), pre_release is None, parts)


def _compare(left: bytes, right: bytes) -> int:
    key: Callable[[bytes], Any] = _thousandths if left.startswith(b"q") else _precedence
    return int(key(left) > key(right)) - int(key(left) < key(right))


def _succeeds(parse: Callable[..., bytes]) -> Callable[..., bool]:
    def check(*arguments: Any) -> bool:
        try:
            parse(*arguments)
        except ValueError:
            return False
        return True

    return check


@cache
def _environment() -> Any:
    types = cel.Type
    text, flag, whole, opaque = types.STRING, types.BOOL, types.INT, types.BYTES

    def declare(name: str, result: Any, signatures: list[list[Any]], impl: Callable[..., Any]) -> Any:
        """Those that take a quantity or version first are its methods."""
        overloads = [
            cel.Overload(f"{name}_{number}", result, parameters, is_member=parameters[0] == opaque, impl=impl)
            for number, parameters in enumerate(signatures)
        ]
        return cel.FunctionDecl(name, overloads)

    one, two, with_int = [[opaque]], [[opaque, opaque]], [[opaque, opaque], [opaque, whole]]
    functions = [
        declare("quantity", opaque, [[text]], _quantity),
        declare("isQuantity", flag, [[text]], _succeeds(_quantity)),
        declare("semver", opaque, [[text], [text, flag]], _semver),
        declare("isSemver", flag, [[text], [text, flag]], _succeeds(_semver)),
        declare("compareTo", whole, two, _compare),
        declare("isGreaterThan", flag, two, lambda left, right: _compare(left, right) > 0),
        declare("isLessThan", flag, two, lambda left, right: _compare(left, right) < 0),
        declare("add", opaque, with_int, lambda a, b: _from_thousandths(_thousandths(a) + _thousandths(b))),
        declare("sub", opaque, with_int, lambda a, b: _from_thousandths(_thousandths(a) - _thousandths(b))),
        declare("sign", whole, one, lambda value: _compare(value, _from_thousandths(0))),
        declare("isInteger", flag, one, _is_integer),
        declare("asInteger", whole, one, _as_integer),
        declare("asApproximateFloat", types.DOUBLE, one, lambda value: _thousandths(value) / 1000),
        declare("major", whole, one, lambda value: _precedence(value)[0]),
        declare("minor", whole, one, lambda value: _precedence(value)[1]),
        declare("patch", whole, one, lambda value: _precedence(value)[2]),
    ]
    return cel.NewEnv(
        variables={"device": types.Map(text, types.DYN)},
        extensions=[
            ext_bindings.ExtBindings(),
            ext_lists.ExtLists(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
        ],
        functions=functions,
    )
