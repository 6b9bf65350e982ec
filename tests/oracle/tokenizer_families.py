"""Train small tokenizers that are built as each family's are, since most of the real ones cannot be downloaded."""

import json
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

TEMPLATES = Path(__file__).parents[1] / "fixtures/templates"
FAMILIES = ["llama2", "mistral", "llama3", "qwen2", "qwen3", "unusual"]
LARGE_ONLY = ["gemma", "phi3", "phi4"]  # these have no fixture
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CASED = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]UPPER[\p{Ll}\p{Lm}\p{Lo}\p{M}]LOWER(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
)
CASED_WORDS = "|".join(CASED.replace("UPPER", upper).replace("LOWER", lower) for upper, lower in ("*+", "+*"))
CASED_WORDS += r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]


def train(tokenizer, texts, size, **options):
    trainer = trainers.BpeTrainer(vocab_size=size, show_progress=False, max_token_length=24, **options)
    tokenizer.train_from_iterator(texts, trainer)


def begin_with(tokenizer, token):
    return processors.TemplateProcessing(single=f"{token} $A", special_tokens=[(token, tokenizer.token_to_id(token))])


def with_byte_fallback(family, texts, size):
    learner = Tokenizer(models.BPE())
    # Like SentencePiece, it learns runs of spaces, but never a space within a word.
    learner.normalizer = normalizers.Replace(" ", "▁")
    learner.pre_tokenizer = pre_tokenizers.Split(Regex(r"▁*[^▁\n]+|▁+"), "removed", invert=True)
    train(learner, texts, size, special_tokens=["<unk>", "<s>", "</s>", *BYTE_TOKENS], limit_alphabet=size // 8)
    model = json.loads(learner.to_str())["model"]
    merges = [tuple(pair) for pair in model["merges"]]
    tokenizer = Tokenizer(models.BPE(model["vocab"], merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    if family in ("llama2", "phi3"):
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        if family == "phi3":
            tokenizer.add_special_tokens([AddedToken(t, rstrip=True, normalized=False) for t in ("</s>", "<|end|>")])
    elif family == "gemma":
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
        tokenizer.add_tokens([AddedToken(run * n, normalized=False) for run in "\n\t▁" for n in range(2, 9)])
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
        tokenizer.add_special_tokens(["[INST]", "[/INST]"])
    tokenizer.post_processor = begin_with(tokenizer, "<s>")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    return tokenizer, {"bos_token": "<s>", "eos_token": "</s>"}


def byte_level(family, texts, size):
    tokenizer = Tokenizer(models.BPE())
    words = Regex(WORDS.replace("DIGITS", r"\p{N}{1,3}" if family == "llama3" else r"\p{N}"))
    split = pre_tokenizers.Split(Regex(CASED_WORDS), "removed", invert=True)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            split if family == "phi4" else pre_tokenizers.Split(words, "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    train(tokenizer, texts, size, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    if family != "llama3":
        tokenizer.normalizer = normalizers.NFC()
        tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
        tokenizer.add_tokens([AddedToken(token, normalized=False) for token in ["<think>", "</think>"]])
        return tokenizer, {"eos_token": "<|im_end|>" if family == "qwen3" else "<|endoftext|>"}
    # Without their merges, the last words are reached only through ignore_merges.
    model = json.loads(tokenizer.to_str())["model"]
    merges = [tuple(pair) for pair in model["merges"]]
    tokenizer.model = models.BPE(model["vocab"], merges[: len(merges) * 3 // 4], ignore_merges=True)
    names = ["begin_of_text", "end_of_text", "start_header_id", "end_header_id", "eot_id"]
    tokenizer.add_special_tokens([f"<|{name}|>" for name in names])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), begin_with(tokenizer, "<|begin_of_text|>")])
    return tokenizer, {"bos_token": "<|begin_of_text|>", "eos_token": "<|end_of_text|>"}


def unusual(texts, size):
    """No model's: it has the options that the families leave out."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Replace(Regex(" {3,}"), "  ")])
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Metaspace(prepend_scheme="always"),
            pre_tokenizers.Digits(individual_digits=False),
            pre_tokenizers.Split(",", "merged_with_previous"),
            pre_tokenizers.Split(Regex(r"[\p{P}\p{S}]"), "contiguous"),
            pre_tokenizers.Split(Regex(r"\p{Lu}\p{M}*"), "merged_with_next"),
            pre_tokenizers.Split("\t", "removed"),
        ]
    )
    tokenizer.decoder = decoders.Metaspace()
    train(tokenizer, texts, size, special_tokens=["<unk>", "</s>"], limit_alphabet=size // 8)
    tokenizer.add_tokens(
        [
            AddedToken("<left>", lstrip=True, normalized=False),
            AddedToken("<right>", rstrip=True, normalized=False),
            AddedToken("<right>>", normalized=False),
            AddedToken("cat", single_word=True, normalized=False),
            AddedToken("ﬁx me", normalized=True),
        ]
    )
    return tokenizer, {"eos_token": "</s>"}


def write_family(family, folder, texts, size):
    if family == "unusual":
        tokenizer, tokens = unusual(texts, size)
    else:
        tokenizer, tokens = (with_byte_fallback if family in ("llama2", "mistral", "gemma", "phi3") else byte_level)(
            family, texts, size
        )
    described = json.loads(tokenizer.to_str())
    if family in ("llama2", "qwen2"):  # as older files have them
        described["model"]["merges"] = [" ".join(pair) for pair in described["model"]["merges"]]
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", **tokens}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(described, ensure_ascii=False, separators=(",", ":")) + "\n")
    if (TEMPLATES / f"{family}.jinja").exists():
        settings["chat_template"] = (TEMPLATES / f"{family}.jinja").read_text()
    (folder / "tokenizer_config.json").write_text(json.dumps(settings) + "\n")
