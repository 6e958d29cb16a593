"""The parts of C++ that hide what looks like code, as patterns to be compiled with `re.S`."""

STRING = r'"(?:[^"\\\n]++|\\.)*+"'
_CHARACTER = r"'(?:[^'\\\n]|\\.[^'\n]{0,8})'"


def literal_and_comment(closed: bool) -> tuple[str, str]:
    """Unless they must be `closed`, a raw string and a block comment may also end with the text.

    The literal refers to its group as the first, so no other group may come before it.
    """
    end = "" if closed else r"|\Z"
    raw = rf'"(?<=R")([^\s()\\]{{0,16}})\(.*?(?:\)\1"{end})'
    return f"{raw}|{STRING}|{_CHARACTER}", rf"//(?:[^\\\n]++|\\\r?.)*+|/\*.*?(?:\*/{end})"
