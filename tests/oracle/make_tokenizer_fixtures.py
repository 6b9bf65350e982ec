#!/usr/bin/env python3
"""Write tests/fixtures/tokenizers: a small tokenizer for each family, and what the real libraries make of some texts,
conversations and templates.

python tests/oracle/make_tokenizer_fixtures.py     # needs tokenizers, transformers and jinja2
"""

import json
from pathlib import Path

from tokenizer_families import FAMILIES, write_family
from tokenizers import Tokenizer
from transformers import AutoTokenizer

FIXTURES = Path(__file__).parents[1] / "fixtures"
TEXTS = [
    "The cat doesn't mind; IT'S the other cats that we've  been   counting.",
    " 1234567 + 89 = 1,234,656 ½ ²٣",
    "def f(x):\n\tif x:\r\n        return [x,, -x]  \n\n\n",
    "漢字とかな、한글 \u1112\u1161\u11ab \u1100\u1161\u11a7。",
    "cafe\u0301 café a\u0323\u0307 a\u0307\u0323 \u212b ﬁx me, fix me",
    "👩\u200d👩\u200d👧 🇯🇵 😀😀\ufe0f",
    # A space to PCRE2 only; a letter and a digit of Unicode 16; marks and a composition that came after Unicode 9.
    "a\u180e\u180e b\u00a0\u00a0c\u0085 x\U000105c0y 1\U0001ccf02 a\u1df9\u0301 \U00011935\U00011930",
    "<s>a</s> <s> b<|im_start|>c <|im_end|>\n<think>d<|eot_id|> [INST] e<|im_",
    "a \n<left> b <right> \n c<right>> d cat, concat cat_ écat cat",
    "▁a▁ ▁b <0x41>",
    "    ",
    "the" * 30,
    "",
]
CONVERSATIONS = [
    [("user", "Is it raining?"), ("assistant", "No.")],
    [("system", " Be terse. "), ("user", "1+1?\n"), ("assistant", "\n2 "), ("user", "And 漢?"), ("assistant", "😀")],
    [("user", "a"), ("assistant", "<think>\nhm\n</think>\n\nb"), ("user", "c"), ("assistant", "<think>so</think>d")],
    [("user", "Say nothing."), ("assistant", ""), ("user", "Thanks.")],
]
TEMPLATES = [
    "a\n  {% if true %}\n  b\n  {%+ endif +%}\n {# c #}\nd {#- e -#} f\n  {{ 1 }}\n {{- 2 -}} \r\n g\n\n",
    "{{ 7 // -2 }} {{ -7 % 3 }} {{ 1 + 2 * 3 - 4 }} {{ 1 ~ 2 * 3 }} {{ -1 is odd }} {{ not 1 == 2 }} {{ true == 1 }}",
    "{{ none }}{{ nothing }}{{ 0 or 'a' }}{{ 'b' and '' }}{{ 'c' if false }}{{ 1 < 2 }}{{ 2 <= 1 }}{{ 3 >= 3 }}",
    "{{ 'é漢😀x'[1:3] }}{{ 'é漢😀x'[::-2] }}{{ 'é漢'[-1] }}{{ 'é漢' | length }}"
    "{{ [1, 2, 3][-9:9] | join('-') }}{{ [][0] }}",
    "{{ '\\u00a0\\x1c a\\t' | trim }}|{{ 'xyaxy'.strip('yx') }}|{{ ' a '.rstrip() }}|{{ 'a.b.'.replace('.', '\\'') }}",
    "{% set a = 1 %}{% for i in range(3) %}{{ a }}{% set a = i %}{{ a }}{% endfor %}{{ a }}{{ i }}",
    "{% for i in range(9, 0, -2) if i != 7 %}{% if i == 5 %}{% continue %}{% elif i == 1 %}{% break %}{% endif %}"
    "{{ i }}:{{ loop.index }}/{{ loop.length }}{{ loop.revindex0 }}{{ loop.previtem }}{{ loop.last }} {% endfor %}",
    "{% for k, v in {'a': {'b': 1}, 'c': {'b': 2}}.items() %}{{ k }}{{ v.b }}{{ v.get('z') }}{{ v.get('z', 3) }}"
    "{% endfor %}{{ {'a': {'b': 1}} == {'a': {'b': 1}} }}",
    "{{ 'a' in 'cat' }}{{ 'a' not in ('a', 'b') }}{{ 'role' in messages[0] }}{{ x | default('d') }}"
    "{{ '' | default('e', true) }}{{ (messages | rejectattr('role', 'eq', 'user') | first).content }}{{ 'a' \"b\" }}",
    "{{ x is iterable }}{{ 1 is sequence }}{{ tools is none }}{{ tools.a is defined }}{{ strftime is undefined }}"
    "{% generation %}{{ messages | last is mapping }}{% endgeneration %}",
    "{% macro f(x, y='b') %}{{ x }}{{ y }}{% if x > 0 %}{{ f(x - 1, y=y ~ 'c') | upper }}{% endif %}"
    "{% endmacro %}{{ f(2) }}{% set t %}a{{ 1 }}{% endset %}{{ t * 2 }}{% for i in [] %}x{% else %}none{% endfor %}",
    "{{ messages | tojson }}{{ {'é': [1, 2.50, none, true], 'a': {}} | tojson(indent=2, sort_keys=true) }}"
    "{{ '<é😀\\n' | tojson(ensure_ascii=true) }}{{ [1, {'a': 'it\\'s'}, none, 0.1, false] }}",
    "{{ 1 < 2 <= 2 }}{{ 3 > 2 > 2 }}{{ 0.99 }}{{ '12' | int + 1 }}{{ ' a  b '.split() }}{{ 'a b c'.split(' ', 1) }}",
    "{{ messages | map(attribute='role') | map('capitalize') | sort | list }}{{ {'b': 1, 'A': 2} | dictsort | length }}"
    "{{ [1, 2, 1] | unique | reject('even') | join }}{{ dict(a=1).keys() | list }}{{ 'ab'.startswith(('x', 'a')) }}",
]


def messages_of(conversation):
    return [{"role": role, "content": content} for role, content in conversation]


def expectations(folder):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    texts = []
    for text in TEXTS:
        ids = tokenizer.encode(text, add_special_tokens=False).ids
        texts.append({"text": text, "ids": ids, "decoded": tokenizer.decode(ids)})
    chat = AutoTokenizer.from_pretrained(folder)
    conversations = [
        {
            "messages": messages,
            "ids": chat.apply_chat_template(messages, return_dict=False),
            "prompt": chat.apply_chat_template(messages[:-1], add_generation_prompt=True, return_dict=False),
        }
        for messages in map(messages_of, CONVERSATIONS if chat.chat_template else [])
    ]
    return {
        "vocab_size": tokenizer.get_vocab_size(),
        "begin": tokenizer.encode("").ids,
        "end": chat.eos_token_id,
        "texts": texts,
        "conversations": conversations,
    }


if __name__ == "__main__":
    training = [*(FIXTURES / "format1/text.txt").read_text().splitlines(), *TEXTS * 3]
    for family in FAMILIES:
        folder = FIXTURES / "tokenizers" / family
        write_family(family, folder, training, 520)
        (folder / "expected.json").write_text(json.dumps(expectations(folder), separators=(",", ":")) + "\n")
    renderer = AutoTokenizer.from_pretrained(FIXTURES / "tokenizers/qwen2")
    messages = messages_of(CONVERSATIONS[0])
    cases = [[text, renderer.apply_chat_template(messages, chat_template=text, tokenize=False)] for text in TEMPLATES]
    (FIXTURES / "templates/expected.json").write_text(json.dumps(cases, indent=0) + "\n")
