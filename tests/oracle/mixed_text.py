"""Prose, code, CJK and emoji for tests and benchmarks, from Python's own library and a seeded generator."""

import random
import sysconfig
from pathlib import Path
from pydoc_data.topics import topics

AWKWARD = [
    *[
        "'s",
        "'LL",
        "'ſ",
        " ",
        "  ",
        "   ",
        "\n",
        "\n\n",
        " \n",
        "\r\n",
        "\t",
        "\u00a0",
        "\u180e",
        "\u2028",
        "\u3000",
        "\x1c",
    ],
    *["1", "23", "4567", "½", "٣", "e\u0301", "\u0323\u0307", "\u212b", "ﬁx me", "▁", "<0x41>", ",", "_", "cat", "A"],
    *["<s>", "</s>", "<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|eot_id|>", "<think>", "<left>", "<right>", "<|"],
]


def zipf(generator, items, count):
    return generator.choices(items, [1 / rank for rank in range(1, len(items) + 1)], k=count)


def mixed_documents(size, seed=0):
    """About `size` bytes in all."""
    generator = random.Random(seed)

    def characters(*ranges):
        return [chr(code) for first, last in ranges for code in range(first, last + 1)]

    def words(letters, count):
        return ["".join(zipf(generator, letters, generator.randint(1, 4))) for _ in range(count)]

    prose = "\n".join(topics.values())
    library = Path(sysconfig.get_path("stdlib"))
    code = "".join(path.read_text(errors="replace") for path in sorted(library.glob("*.py")))
    cjk = words(characters((0x4E00, 0x5200), (0x3041, 0x3096), (0x30A1, 0x30FA)), 4000)
    cjk[1:4] = ["，", "。", "\n"]
    spaced = [word + " " for word in words(characters((0xAC00, 0xAD00), (0x410, 0x44F), (0x900, 0x94D)), 2000)]
    emoji = [*characters((0x1F300, 0x1F64F), (0x1F1E6, 0x1F1FF), (0x1FA70, 0x1FAFF)), *["\u200d", "\ufe0f", " "] * 99]

    def excerpt(text, length):
        start = generator.randrange(len(text) - length)
        return text[start : start + length]

    sources = [
        *[lambda length: excerpt(prose, length), lambda length: excerpt(code, length)] * 3,
        lambda length: "".join(zipf(generator, cjk, length // 8)),
        lambda length: "".join(zipf(generator, spaced, length // 16)),
        lambda length: "".join(generator.choices(emoji, k=length // 16)),
        lambda length: "".join(generator.choices(AWKWARD, k=length // 16)),
    ]
    documents = []
    while size > 0:
        parts = [generator.choice(sources)(generator.randint(20, 3000)) for _ in range(generator.randint(1, 4))]
        documents.append("".join(parts))
        size -= len(documents[-1].encode())
    return documents
