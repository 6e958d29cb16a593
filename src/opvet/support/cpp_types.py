"""How Paddle's C++ spells dtypes."""

import re
from collections.abc import Iterator, Sequence

from opvet.support.model import DTYPES
from opvet.support.preprocessor import Malformed, Token

SPELLINGS = {
    **{name: name for name in DTYPES},
    **{f"{name}_t": name for name in DTYPES if "int" in name},
    **{f"fp{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": "bfloat16",
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "int": "int32",
    "short": "int16",
    "long": "int64",
    "long long": "int64",
    "signed char": "int8",
    "unsigned char": "uint8",
    "unsigned short": "uint16",
    "unsigned": "uint32",
    "unsigned int": "uint32",
    "short int": "int16",
    "long int": "int64",
    "long long int": "int64",
    "unsigned long": "uint64",
    "unsigned long long": "uint64",
    "size_t": "uint64",
    "complex < float >": "complex64",
    "complex < double >": "complex128",
    "pstring": "string",
}


def dtype_of(words: Sequence[Token], code: str) -> str:
    """The dtype of a C++ type, which may be an alias that `code` declares."""
    written = text = _spelled(words)
    for _ in range(8):
        if text in SPELLINGS:
            return SPELLINGS[text]
        name = re.escape(text)
        meanings = {
            " ".join(re.findall(r"\w+|[<>]", re.sub(r"\w*::", "", found[1] or found[2])))
            for found in re.finditer(rf"using {name}\s*=([^;]+);|typedef ([^;]+)\b{name}\s*;", code)
        }
        if len(meanings) != 1:
            break
        text = meanings.pop()
    raise Malformed(words[0].line, f'unknown type "{written}"')


def types_in_classes(tokens: Sequence[Token]) -> Iterator[list[Token]]:
    """The type in each of several classes, such as `Kernel<Context, Functor<float>>`."""
    start = depth = 0
    for end, token in enumerate(tokens, 1):
        depth += (token.text == "<") - (token.text == ">")
        if end == len(tokens) or (token.text == ">" and not depth):
            words, start = list(tokens[start:end]), end
            spans = (words[i : i + size] for i in range(len(words)) for size in (4, 3, 2, 1))
            yield next((span for span in spans if _spelled(span) in SPELLINGS), words)


def _spelled(words: Sequence[Token]) -> str:
    return " ".join([word.text for word in words])


def runs(tokens: Sequence[Token]) -> Iterator[list[Token]]:
    """Split tokens by #if condition, since each definition of a macro adds its own expansion."""
    start = 0
    for index in range(1, len(tokens) + 1):
        if index == len(tokens) or tokens[index].when != tokens[start].when:
            yield list(tokens[start:index])
            start = index
