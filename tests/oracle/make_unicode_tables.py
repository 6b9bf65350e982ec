#!/usr/bin/env python3
"""Write data/tokenizer/unicode_tables.inc, by asking the `tokenizers` library about every character.

python tests/oracle/make_unicode_tables.py     # needs tokenizers, and Perl 5.36 or later
"""

import subprocess
import textwrap
from pathlib import Path

import tokenizers
from tokenizers import Regex, normalizers, pre_tokenizers

PROPERTIES = "L Lu Ll Lt Lm Lo M N Nd P S Z Alphabetic".split()
EVERY_CHARACTER = "".join(chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000)


def present_in(version):
    """Perl is what knows the characters' ages."""
    script = rf'print join " ", grep {{ chr =~ /\p{{Present_In={version}}}/ }} 0 .. 0x10FFFF'
    return [chr(int(code)) for code in subprocess.check_output(["perl", "-e", script]).split()]


def matching(character_class, text):
    return normalizers.Replace(Regex(f"[^{character_class}]+"), "").normalize_str(text)


def numeric(text):
    digits = pre_tokenizers.Digits(individual_digits=True)
    pieces = digits.pre_tokenize_str("a" + "a".join(text) + "a")
    return "".join(piece for piece, _ in pieces if len(piece) == 1 and piece != "a")


def table(name, characters):
    ranges = []
    for code in map(ord, characters):
        if ranges and ranges[-1][1] == code:
            ranges[-1][1] += 1
        else:
            ranges.append([code, code + 1])
    words = " ".join(f"{{0x{begin:X},0x{end:X}}}," for begin, end in ranges)
    return [f'{{"{name}", {{', *textwrap.wrap(words, 120, initial_indent="  ", subsequent_indent="  "), "}},"]


if __name__ == "__main__":
    recent = "".join(sorted(set(EVERY_CHARACTER) - set(present_in("14.0"))))
    lines = [f"// Written by tests/oracle/make_unicode_tables.py from tokenizers {tokenizers.__version__}."]
    lines.append("// clang-format off")
    for name in PROPERTIES:
        lines += table(name, matching(rf"\p{{{name}}}", recent))
    lines += table("Numeric", numeric("".join(letter for letter in recent if letter < "\U00020000")))
    lines += table("Unicode9", present_in("9.0"))
    lines.append("// clang-format on")
    (Path(__file__).parents[2] / "data/tokenizer/unicode_tables.inc").write_text("\n".join(lines) + "\n")
