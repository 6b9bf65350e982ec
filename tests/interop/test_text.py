"""`lockstep prepare` against the tokenizers library, transformers and megatron-core.

LOCKSTEP=build/lockstep pytest tests/interop/test_text.py
"""

import gzip
import importlib.util
import itertools
import json
import os
import random
import subprocess
import sys
import types
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from peers import GPT2, OLMO2, PYTHIA, SMOLLM2, SMOLLM3, download
from tokenizers import Tokenizer
from transformers import AutoTokenizer, PreTrainedTokenizerFast

sys.path.insert(0, str(Path(__file__).parents[1] / "oracle"))
# The package's __init__ and its utils import the whole trainer, which needs Triton. The reader only logs through them.
sys.modules["megatron.core"] = importlib.util.module_from_spec(importlib.util.find_spec("megatron.core"))
sys.modules["megatron.core.utils"] = types.SimpleNamespace(log_single_rank=lambda *arguments: None)
from megatron.core.datasets.indexed_dataset import IndexedDataset  # noqa: E402
from mixed_text import mixed_documents  # noqa: E402
from tokenizer_families import FAMILIES, LARGE_ONLY, write_family  # noqa: E402

LOCKSTEP = os.path.abspath(os.environ["LOCKSTEP"])
CHAT_FAMILIES = [SMOLLM2, *(family for family in FAMILIES if family != "unusual")]


@pytest.fixture(scope="module")
def documents():
    return mixed_documents(10_000_000)


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory, documents):
    trained = tmp_path_factory.mktemp("tokenizers")

    def find(name):
        if name in FAMILIES + LARGE_ONLY:
            if not (trained / name).exists():
                write_family(name, trained / name, documents[:150], 4000)
            return trained / name
        return Path(download(name, weights=False))

    return find


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records))
    return path


def prepare(source, tokenizer, *options):
    """Each document's sequences, as megatron-core reads them."""
    prefix = source.parent / "dataset"
    subprocess.run([LOCKSTEP, "prepare", source, "--output", prefix, "--tokenizer", tokenizer, *options], check=True)
    dataset = IndexedDataset(str(prefix))
    boundaries = itertools.pairwise(dataset.document_indices.tolist())
    return [[dataset[i].tolist() for i in range(begin, end)] for begin, end in boundaries]


def as_the_file_says(folder):
    """transformers 5's classes for single families replace the steps that tokenizer.json names with their own."""
    return PreTrainedTokenizerFast.from_pretrained(folder)


def check_documents(actual, texts, folder):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    begin = tokenizer.encode("").ids
    end = AutoTokenizer.from_pretrained(folder).eos_token_id
    encodings = tokenizer.encode_batch_fast(texts, add_special_tokens=False)
    for sequences, text, encoding in zip(actual, texts, encodings, strict=True):
        ids = encoding.ids
        expected = ([] if ids[: len(begin)] == begin else begin) + ids + [end]
        if sequences != [expected]:
            at = len(os.path.commonprefix([sequences[0], expected]))
            near = [
                [tokenizer.id_to_token(id) for id in side[max(0, at - 3) : at + 6]] for side in (sequences[0], expected)
            ]
            pytest.fail(f"token {at} of {text[:40]!r}: ours {near[0]}, theirs {near[1]}")


@pytest.mark.parametrize("name", [GPT2, SMOLLM2, *(family for family in FAMILIES if family != "qwen3")])
def test_ten_megabytes_give_the_librarys_ids(name, folder_of, documents, tmp_path):
    folder = folder_of(name)
    source = write_jsonl(tmp_path / "text.jsonl", ({"text": text} for text in documents))
    check_documents(prepare(source, folder if name in FAMILIES else name), documents, folder)


@pytest.mark.parametrize("name", [PYTHIA, OLMO2, SMOLLM3, *LARGE_ONLY])
def test_more_families_give_the_librarys_ids(name, folder_of, documents, tmp_path):
    texts = [*documents[:300], "a </s> \n b<|end|>  c\n\n\n\t\t d<|endoftext|>      e"]
    source = write_jsonl(tmp_path / "text.jsonl", ({"text": text} for text in texts))
    check_documents(prepare(source, folder_of(name)), texts, folder_of(name))


@pytest.mark.parametrize("name", [GPT2, SMOLLM2, PYTHIA, *FAMILIES, *LARGE_ONLY])
def test_one_long_document_is_cut_without_a_trace(name, folder_of, documents, tmp_path):
    text = "".join(documents[-250:]).replace("\r", "")
    source = tmp_path / "long.txt.gz"
    source.write_bytes(gzip.compress(text.encode(), 1))
    check_documents(prepare(source, folder_of(name), "--threads", "3"), [text], folder_of(name))


def every_character():
    planes = itertools.chain(range(1, 0xD800), range(0xE000, 0x34000), range(0xE0000, 0xE0200))
    return [chr(code) for code in planes]


@pytest.mark.parametrize(
    "steps",
    [
        *({"normalizer": {"type": form}} for form in ["NFC", "NFKD"]),
        {"pre_tokenizer": {"type": "Digits", "individual_digits": True}},
        *(
            {"pre_tokenizer": {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Removed", "invert": False}}
            for pattern in [r"[\p{L}\s]", r"[\p{N}\p{Lu}\p{Lm}\p{P}]", r"[^\p{M}\p{Ll}\p{Lt}\d\p{Z}]", r"\p{S}|\p{Lo}"]
        ),
    ],
    ids=lambda steps: json.dumps(steps)[:90],
)
def test_every_character_is_classed_as_the_library_does(steps, tmp_path):
    """The ids spell the text's bytes, and merge only a line feed with a character of the same word."""
    vocabulary = {token: i for i, token in enumerate([*(f"<0x{byte:02X}>" for byte in range(256)), "</s>"])}
    merges = [["<0x0A>", token] for token in vocabulary]
    vocabulary |= {"".join(pair): 257 + i for i, pair in enumerate(merges)}
    model = {"type": "BPE", "byte_fallback": True, "vocab": vocabulary, "merges": merges}
    (tmp_path / "tokenizer.json").write_text(json.dumps({"model": model, "added_tokens": [], **steps}))
    (tmp_path / "tokenizer_config.json").write_text(
        '{"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>"}'
    )
    characters = every_character()
    texts = ["".join("\n" + letter for letter in characters[i : i + 500]) for i in range(0, len(characters), 500)]
    if "normalizer" in steps:
        marks = [letter for letter in characters if unicodedata.combining(letter)]
        parts = [unicodedata.normalize("NFD", letter) for letter in characters if unicodedata.decomposition(letter)]
        parts += [chr(code) for code in [*range(0x1100, 0x1200), *range(0xAC00, 0xAC40)]] * 20
        generator = random.Random(0)
        texts += ["".join(parts), *("".join(generator.choices(parts + marks * 8, k=500)) for _ in range(200))]
    source = write_jsonl(tmp_path / "text.jsonl", ({"text": text} for text in texts))
    check_documents(prepare(source, tmp_path), texts, tmp_path)


def conversations(documents, count):
    generator = random.Random(1)
    snippets = [text[:length] for text in documents[:600] for length in [0, 3, 200] if "<" not in text[:length]]
    for _ in range(count):
        roles = ["system"] * generator.randint(0, 1) + ["user", "assistant"] * generator.randint(1, 3)
        yield [{"role": role, "content": generator.choice(snippets)} for role in roles]


@pytest.mark.parametrize("name", CHAT_FAMILIES)
def test_conversations_give_apply_chat_templates_ids(name, folder_of, documents, tmp_path):
    tokenizer = as_the_file_says(folder_of(name))
    examples = list(conversations(documents, 300))
    actual = prepare(write_jsonl(tmp_path / "chat.jsonl", ({"messages": each} for each in examples)), folder_of(name))
    for sequences, messages in zip(actual, examples, strict=True):
        assert sum(sequences, []) == tokenizer.apply_chat_template(messages, return_dict=False)
        answers = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
        assert len(sequences) // 2 == len(answers)
        # The last response starts where the generation prompt ends, unless one token spans that point.
        prompt = tokenizer.apply_chat_template(messages[: answers[-1]], add_generation_prompt=True, return_dict=False)
        context = sum(sequences[: 2 * len(answers) - 1], [])
        assert context == os.path.commonprefix([prompt, sum(sequences, [])])
        for response in sequences[1::2]:
            assert tokenizer.convert_ids_to_tokens(response[-1]) in ("</s>", "<|eot_id|>", "<|im_end|>")


@pytest.mark.parametrize("name", [GPT2, "llama2", "llama3"])
def test_a_completion_is_encoded_with_its_prompt(name, folder_of, documents, tmp_path):
    tokenizer = Tokenizer.from_file(str(folder_of(name) / "tokenizer.json"))
    end = AutoTokenizer.from_pretrained(folder_of(name)).eos_token_id
    pairs = [(text[:70], text[70:150]) for text in documents[:400] if "<" not in text[:150]]
    records = ({"prompt": prompt, "completion": completion} for prompt, completion in pairs)
    actual = prepare(write_jsonl(tmp_path / "pairs.jsonl", records), folder_of(name))
    for (context, response), (prompt, completion) in zip(actual, pairs, strict=True):
        whole = tokenizer.encode(prompt + completion).ids
        assert context + response == [*whole, end]
        assert context == os.path.commonprefix([tokenizer.encode(prompt).ids, whole])


def test_megatron_reads_ids_beyond_sixteen_bits(tmp_path):
    vocabulary = {chr(0x20000 + id): id for id in range(70002)}
    (tmp_path / "tokenizer.json").write_text(json.dumps({"model": {"type": "BPE", "vocab": vocabulary, "merges": []}}))
    (tmp_path / "config.json").write_text('{"eos_token_id": 70001}')
    assert prepare(write_jsonl(tmp_path / "a.jsonl", [{"text": chr(0x20000 + 70000)}]), tmp_path) == [[[70000, 70001]]]
    assert IndexedDataset(str(tmp_path / "dataset"))[0].dtype == np.int32


def test_the_files_that_a_dataset_carries_load_in_transformers(folder_of, tmp_path):
    text = "Hello, wörld 123"
    [[ids]] = prepare(write_jsonl(tmp_path / "a.jsonl", [{"text": text}]), folder_of("llama3"))
    (tmp_path / "copy").mkdir()
    for name, contents in json.loads((tmp_path / "dataset.tokenizer.files").read_text()).items():
        (tmp_path / "copy" / name).write_text(contents)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "copy")
    assert [*tokenizer.encode(text), tokenizer.eos_token_id] == ids
