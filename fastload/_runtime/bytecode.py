"""Reads from a frame's next instructions what its code is about to do with a value."""

import dis
import functools
import sys
from types import CodeType, FrameType

# The values that each kind of call takes from the stack, besides its function and those it counts.
_CALLS = {
    **dict.fromkeys(("CALL_FUNCTION", "CALL_METHOD", "PRECALL", "CALL"), 0),
    **dict.fromkeys(("CALL_FUNCTION_KW", "CALL_KW"), 1),
}
_MOST_LOADS = 4096
_loads: dict[tuple[int, int, str], tuple[bool, CodeType]] = {}  # The code is held to keep its id.


def calls_attribute(frame: FrameType, name: str) -> bool:
    """Whether the frame is loading `x.name` in order to call it, and for no other use."""
    code = frame.f_code
    key = id(code), frame.f_lasti, name  # Hashing the code would go through all of its constants.
    if (known := _loads.get(key)) is None:
        if len(_loads) >= _MOST_LOADS:
            _loads.clear()
        known = _loads[key] = _calls_attribute(code, frame.f_lasti, name), code
    return known[0]


def discards_result(frame: FrameType) -> bool:
    """Whether the call that the frame is making is a statement of its own."""
    return _discards_result(frame.f_code, frame.f_lasti)


@functools.lru_cache(maxsize=256)
def _instructions(code: CodeType) -> dict[int, dis.Instruction]:
    return {x.offset: x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"}


def _from(code: CodeType, offset: int) -> list[dis.Instruction]:
    """The running instruction, whose inline cache `offset` may be in, and the later ones."""
    every = _instructions(code)
    is_prefix = code.co_code[offset] == dis.EXTENDED_ARG
    start = offset if is_prefix else max((x for x in every if x <= offset), default=0)
    return [x for x in every.values() if x.offset >= start]


@functools.lru_cache(maxsize=4096)
def _discards_result(code: CodeType, offset: int) -> bool:
    names = [x.opname for x in _from(code, offset) if x.opname != "PRECALL"]
    return names[0].startswith("CALL") and names[1:2] == ["POP_TOP"]


def _calls_attribute(code: CodeType, offset: int, name: str) -> bool:
    load, *later = _from(code, offset)
    if load.opname not in ("LOAD_ATTR", "LOAD_METHOD") or load.argval != name:
        return False
    if dis.stack_effect(load.opcode, load.arg):  # It has left a place for `self`.
        return True
    above, resume = 0, 0  # The values on top of the attribute, and the target of a jump.
    if sys.version_info >= (3, 13) and later[0].opname == "PUSH_NULL":
        del later[0]
    for step in later:
        if step.offset < resume:
            continue
        taken = _taken_by(step)
        if taken is not None and taken >= above:
            return taken == above
        above += dis.stack_effect(step.opcode, step.arg, jump=False)
        if above < 0 or (above == 0 and step.opname.startswith(("LOAD_ATTR", "LOAD_METHOD"))):
            return False
        resume = step.argval if step.opname == "JUMP_FORWARD" else 0
    return False


def _taken_by(step: dis.Instruction) -> int | None:
    """The values that a call takes from on top of its function. None for another instruction."""
    if step.opname == "CALL_FUNCTION_EX":
        return 2 if step.arg is None else 1 + (step.arg & 1)
    if step.opname not in _CALLS or (step.opname == "CALL" and "PRECALL" in dis.opmap):
        return None
    return _CALLS[step.opname] + (step.arg or 0)
