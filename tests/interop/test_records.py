"""Tables, record shapes and real chat templates, against datasets and transformers."""

import contextlib
import importlib.util
import itertools
import json
import re
import shutil
import subprocess
import types
from datetime import datetime
from pathlib import Path

import datasets
import jinja2
import numpy as np
import pytest
from peers import LOCKSTEP, OLMO2, ROOT, SMOLLM3, download, lockstep
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast
from transformers.utils import chat_template_utils

TEMPLATES = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"  # the models' own, collected
TEXT_TEMPLATES = sorted(
    path.stem for path in TEMPLATES.glob("*.jinja") if not re.search("training|idefics|llava|smolvlm", path.stem)
)
WEATHER = {
    "name": "get_weather",
    "description": "Today's weather <now>, in Zürich or elsewhere.",
    "parameters": {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "Where."},
            "days": {"type": "integer", "description": "How long."},
        },
        "required": ["city"],
    },
}
TOOLS = [{"type": "function", "function": WEATHER}]


@pytest.fixture(autouse=True)
def fixed_date(monkeypatch):
    monkeypatch.setattr(chat_template_utils, "datetime", types.SimpleNamespace(now=lambda: datetime(2024, 7, 26)))


def plain_chat(n):
    texts = [f"SYSTEM{n} is terse.", f"QUESTION{n} one?", f"ANSWER{n} é漢.", f"QUESTION{n} two?", f"ANSWER{n} again."]
    roles = ["system", "user", "assistant", "user", "assistant"]
    return {"messages": [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)][n % 2 :]}


def chat_with_a_call(n):
    arguments = {"city": f"ARGUMENT{n}", **({"days": n} if n % 2 else {})}
    call = {"type": "function", "function": {"name": "get_weather", "arguments": arguments}}
    messages = [
        {"role": "user", "content": f"QUESTION{n} about rain?"},
        {"role": "assistant", "content": None if n % 2 else "", "tool_calls": [call]},
        {"role": "tool", "content": f"RESULT{n}"},
        {"role": "assistant", "content": f"ANSWER{n} is no."},
    ]
    return {"messages": messages, "tools": TOOLS}


def as_sharegpt(record):
    def turn(message):
        if "tool_calls" in message:
            return {"from": "function_call", "value": json.dumps(message["tool_calls"][0]["function"])}
        names = {"user": "human", "assistant": "gpt", "tool": "observation", "system": "system"}
        return {"from": names[message["role"]], "value": message["content"]}

    return {"conversations": list(map(turn, record["messages"])), "tools": json.dumps(record.get("tools") or [])}


def tokenizer_for(template, folder):
    """A small byte-level tokenizer, to which every token that the template spells is added."""
    tokenizer = Tokenizer.from_file(str(ROOT / "tests/fixtures/tokenizers/qwen2/tokenizer.json"))
    spelt = re.findall(
        r"<[|｜][^<>\s'\"]+>|<\w+\|>|</?(?:start_of_turn|end_of_turn|assistant)>|\[/?[A-Z_]{4,}\]", template
    )
    tokenizer.add_special_tokens(sorted({"<s>", "</s>", *spelt}))
    peer = PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=template
    )
    peer.save_pretrained(folder)
    return peer


def prepared(source, tokenizer):
    """Each document as its sequences, which are context, response, context and so on."""
    prefix = tokenizer.parent / "dataset"
    lockstep("prepare", source, "--output", prefix, "--tokenizer", tokenizer)
    index = prefix.with_suffix(".idx").read_bytes()
    count = int.from_bytes(index[18:26], "little")
    ids = np.fromfile(prefix.with_suffix(".bin"), np.uint16 if index[17] == 8 else np.int32)
    sequences = [part.tolist() for part in np.split(ids, np.cumsum(np.frombuffer(index, np.int32, count, 34))[:-1])]
    starts = np.frombuffer(index, np.int64, offset=34 + 12 * count)
    return [sequences[begin:end] for begin, end in zip(starts, starts[1:], strict=False)]


def refusal_of(source, tokenizer):
    return lockstep("prepare", source, "--output", source.parent / "none", "--tokenizer", tokenizer, status=2)


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def rendered_by(peer, record):
    """None if the template cannot write all of it. Some want a call with empty content, or arguments as text."""

    def changed(message, content, encode):
        if "tool_calls" not in message:
            return message
        [call] = message["tool_calls"]
        function = {**call["function"], "arguments": encode(call["function"]["arguments"])}
        return {**message, "content": content, "tool_calls": [{**call, "function": function}]}

    messages, options = record["messages"], record.get("chat_template_kwargs", {})
    forms = [{}]
    for encode, content in itertools.product([dict, json.dumps], ["", None]):  # transformers itself would drop a None
        others = [changed(message, content, encode) for message in messages]
        forms.append({"chat_template": "{%- set messages = others -%}" + peer.chat_template, "others": others})
    for form in forms:
        with contextlib.suppress(jinja2.TemplateError, TypeError):
            text = peer.apply_chat_template(messages, tools=record.get("tools"), tokenize=False, **options, **form)
            if ("ARGUMENT" in text) == ("ARGUMENT" in str(messages)):
                return text
    return None


def assert_as_in_transformers(documents, records, peer):
    for sequences, record in zip(documents, records, strict=True):
        theirs = rendered_by(peer, record)
        assert peer.decode(sum(sequences, [])) == theirs
        assert sum(sequences, []) == peer.encode(theirs, add_special_tokens=False)
        responses = [peer.decode(ids) for ids in sequences[1::2]]
        answers = [message for message in record["messages"] if message["role"] == "assistant"]
        assert not re.search(r"ANSWER\d|ARGUMENT\d", "".join(peer.decode(ids) for ids in sequences[::2]))
        for response, ids, answer in zip(responses, sequences[1::2], answers, strict=True):
            assert (answer["content"] or "") in response and ("ARGUMENT" in response) == ("tool_calls" in answer)
            assert not re.search(r"(SYSTEM|QUESTION|RESULT)\d|(?<!/)assistant|\bmodel\n", response)
            assert ids[-1] in peer.added_tokens_decoder


def test_every_way_to_save_conversations_gives_one_dataset(tmp_path):
    records = [{"tools": None, **(chat_with_a_call if n % 3 else plain_chat)(n)} for n in range(3000)]
    tokenizer = tmp_path / "tokenizer"
    peer = tokenizer_for((TEMPLATES / "qwen2_5.jinja").read_text(), tokenizer)
    expected = prepared(write_lines(tmp_path / "a.jsonl", records), tokenizer)
    assert_as_in_transformers(expected[:60], records[:60], peer)

    (tmp_path / "array.json").write_text(json.dumps(records, indent=2))
    table = datasets.Dataset.from_list(records)
    table.to_parquet(tmp_path / "a.parquet", batch_size=700)
    table.save_to_disk(tmp_path / "saved", num_shards=3)
    for shard in range(2):
        table.shard(2, shard, contiguous=True).to_parquet(tmp_path / f"shards/train-0000{shard}-of-00002.parquet")
    datasets.Dataset.from_json(str(tmp_path / "a.jsonl"), cache_dir=tmp_path / "cache").to_parquet(
        tmp_path / "b.parquet"
    )
    write_lines(tmp_path / "sharegpt.jsonl", map(as_sharegpt, records))
    shutil.copy(tmp_path / "a.parquet", tmp_path / "unnamed")
    for name in [
        "array.json",
        "a.parquet",
        "b.parquet",
        "saved",
        "shards",
        "shards/*.parquet",
        "sharegpt.jsonl",
        "unnamed",
    ]:
        assert prepared(tmp_path / name, tokenizer) == expected, name

    command = [LOCKSTEP, "prepare", "-", "--output", tmp_path / "piped", "--tokenizer", tokenizer]
    subprocess.run(command, input=(tmp_path / "array.json").read_bytes(), check=True)
    assert (tmp_path / "piped.bin").read_bytes() == (tmp_path / "dataset.bin").read_bytes()


@pytest.mark.parametrize("name", TEXT_TEMPLATES)
def test_a_real_template(name, tmp_path):
    tokenizer = tmp_path / "tokenizer"
    peer = tokenizer_for((TEMPLATES / f"{name}.jinja").read_text(), tokenizer)
    assert rendered_by(peer, plain_chat(1))
    for record in (plain_chat(0), plain_chat(1), chat_with_a_call(1), chat_with_a_call(2)):
        source = write_lines(tmp_path / "a.jsonl", [record])
        if name.startswith("glm"):  # the next turn's header ends an answer, so nothing ends the last
            assert "could not learn to stop" in refusal_of(source, tokenizer)
        elif rendered_by(peer, record):
            assert_as_in_transformers(prepared(source, tokenizer), [record], peer)
        else:
            assert re.search(
                r"a.jsonl:1: .*(rejects the conv|leaves out the tool calls)", refusal_of(source, tokenizer)
            )


@pytest.mark.parametrize("name", [SMOLLM3, OLMO2])
def test_a_real_tokenizer_with_its_template(name, tmp_path):
    tokenizer = shutil.copytree(download(name, weights=False), tmp_path / "tokenizer")
    records = [plain_chat(0), {**plain_chat(1), "chat_template_kwargs": {"enable_thinking": False}}]
    documents = prepared(write_lines(tmp_path / "a.jsonl", records), tokenizer)
    assert_as_in_transformers(documents, records, PreTrainedTokenizerFast.from_pretrained(tokenizer))


def test_reasoning_that_is_a_turn_of_its_own_belongs_to_the_response(tmp_path):
    peer = tokenizer_for((TEMPLATES / "gptoss.jinja").read_text(), tmp_path / "tokenizer")
    record = plain_chat(1)
    record["messages"][-1]["thinking"] = "Hm."
    [sequences] = prepared(write_lines(tmp_path / "a.jsonl", [record]), tmp_path / "tokenizer")
    assert peer.decode(sum(sequences, [])) == rendered_by(peer, record)
    assert peer.decode(sequences[3]) == (
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>ANSWER1 again.<|return|>"
    )
