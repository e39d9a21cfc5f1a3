"""`./dev export tokenizer_classes`: what transformers' tokenizer classes make of tiny vocabularies.

It leaves the vocabularies and the answers in tests/e2e/support/tokenizer_classes, so that the tests need no
transformers. Each tokenizer.json has other parts than its classes build, to show which of the two holds.
"""

import io
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import sentencepiece
from sentencepiece import sentencepiece_model_pb2
from tokenizers import (
    AddedToken,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from transformers import AutoTokenizer

from tools.harness import ROOT
from tools.harness.text import edit_folder, write_folder

FOLDER = ROOT / "tests/e2e/support/tokenizer_classes"
PROSE = [
    "Oslo is the capital of Norway, and it's the largest city there.",
    "The café in the old town serves crème brûlée... and tea at 12:45.",
    "Where is the station? It is north of the river, near the theatre!",
] * 4
TEXTS = [
    " Where  is\tOSLO's\n café,12345?",
    "Ａ ﬁ\u200be\u0301 語 <mask> the[MASK] <s>x <new> <|endoftext|> ",
    "the<s>NOTUSED it .....",
]
PAIR = "it is", " the tea"
DECODED = " Where is the café, Oslo's."
# Code points and what they become: nothing, fewer, as many and more.
RULES = {"1": "", "200B": "", "9": "20", "A": "20", "A0": "20", "AA": "61", "FF21": "41", "FB01": "66 69"}
RULES |= {"65 301": "E9", "41 301": "C1", "D A": "20", "2581": "20", "212B": "C5", "2026": "2E 2E 2E"}
SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
BERT_SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
TEMPLATE = processors.TemplateProcessing("$A </s>", "$A <s> $B:1", [("<s>", 0), ("</s>", 2)])


def train_sentencepiece(**options: Any) -> bytes:
    with tempfile.NamedTemporaryFile("w") as rules:
        rules.write("".join(f"{source}\t{target}\n" for source, target in RULES.items()))
        rules.flush()
        made = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(PROSE),
            model_writer=made,
            vocab_size=90,
            hard_vocab_limit=False,
            normalization_rule_tsv=rules.name,
            minloglevel=2,
            **options,
        )
    model = sentencepiece_model_pb2.ModelProto.FromString(made.getvalue())
    model.normalizer_spec.ClearField("normalization_rule_tsv")
    return bytes(model.SerializeToString())


def unigram_files() -> dict[str, Any]:
    plain = train_sentencepiece()
    names = {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
    deberta = train_sentencepiece(pad_id=0, bos_id=1, eos_id=2, unk_id=3, **names)
    model = sentencepiece_model_pb2.ModelProto.FromString(plain)
    pieces = [(piece.piece, piece.score) for piece in model.pieces[3:]]
    vocabulary = [(token, 0.0) for token in SPECIALS] + pieces + [("[UNK]", 0.0)]
    tokenizer = Tokenizer(models.Unigram(vocabulary, 1))
    character_map = normalizers.Precompiled(model.normalizer_spec.precompiled_charsmap)
    tokenizer.normalizer = normalizers.Sequence([character_map, normalizers.Replace("?", "!")])
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never")
    return {"tokenizer.json": finish(tokenizer), "sentencepiece.bpe.model": plain, "spm.model": deberta}


def finish(tokenizer: Tokenizer) -> bytes:
    tokenizer.add_special_tokens([*SPECIALS, AddedToken("<|endoftext|>", lstrip=True, rstrip=True)])
    tokenizer.post_processor = TEMPLATE
    tokenizer.decoder = decoders.Fuse()
    return str(tokenizer.to_str()).encode()


def bpe_files(splitter: Any, **options: Any) -> dict[str, Any]:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = splitter
    tokenizer.train_from_iterator(
        [*PROSE, "12345"], trainers.BpeTrainer(vocab_size=340, show_progress=False, **options)
    )
    tokenizer.normalizer = normalizers.Lowercase()
    model = json.loads(tokenizer.to_str())["model"]
    merges = "".join(f"{left} {right}\n" for left, right in [("#version:", "0.2"), *model["merges"]])
    return {"tokenizer.json": finish(tokenizer), "vocab.json": model["vocab"], "merges.txt": merges.encode()}


def wordpiece_files() -> dict[str, Any]:
    tokenizer = Tokenizer(models.WordPiece())
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    trainer = trainers.WordPieceTrainer(
        vocab_size=120, special_tokens=SPECIALS + BERT_SPECIALS, show_progress=False
    )
    tokenizer.train_from_iterator(PROSE, trainer)
    return {
        "vocab.txt": "".join(
            f"{tokenizer.id_to_token(i)}\n" for i in range(tokenizer.get_vocab_size())
        ).encode()
    }


def case(folder: str, model_type: str, edits: dict[str, Any] | None = None, **keys: Any) -> dict[str, Any]:
    files = {"config.json": {"model_type": model_type}, "tokenizer_config.json": keys} | (edits or {})
    return {"folder": folder, "edits": files}


PLAIN = {"tokenizer.json": None}
NEW = {"added_tokens.json": {"<new>": 900}}
DECODER = {"3": {"content": "<unk>", "special": True}, "900": {"content": "<new>", "lstrip": True}}
MASK = {"special_tokens_map.json": {"mask_token": {"content": "<mask>", "lstrip": True, "normalized": True}}}
NO_MAP = {"tokenizer.json": {"normalizer": {"type": "NFD"}}}

CASES = {
    "vocab.txt": case("wordpiece", "bert"),
    "vocab.txt, cased": case("wordpiece", "electra", NEW, do_lower_case=False),
    "vocab.txt, MPNet": case("wordpiece", "mpnet"),
    "RoBERTa": case("bytes", "roberta"),
    "RoBERTa, prefix": case("bytes", "roberta", MASK, add_prefix_space=True),
    "RoBERTa, untrimmed": case("bytes", "roberta", trim_offsets=False, added_tokens_decoder=DECODER),
    "RoBERTa, vocab.json": case("bytes", "roberta", PLAIN | NEW),
    "GPT-2": case("bytes", "gpt2", add_bos_token=True),
    "GPT-2, vocab.json": case("bytes", "gpt2", PLAIN, add_bos_token=True),
    "Qwen3": case("bytes", "qwen3", tokenizer_class="Qwen2Tokenizer", unk_token=None, add_eos_token=True),
    "Qwen3, no post-processor": case("bytes", "qwen3", {"tokenizer.json": {"post_processor": None}}),
    "Qwen2 over its class": case("bytes", "qwen2", tokenizer_class="PreTrainedTokenizerFast"),
    "Qwen2, vocab.json": case("bytes", "qwen2", PLAIN, add_eos_token=True, add_prefix_space=True),
    "ModernBERT": case("bytes", "modernbert", add_prefix_space=False, mask_token="[MASK]"),
    "ModernBERT over its class": case("bytes", "modernbert", tokenizer_class="RobertaTokenizer"),
    "Gemma 3": case("fallback", "gemma3_text", add_eos_token=True),
    "XLM-R": case("unigram", "xlm-roberta", MASK),
    "XLM-R, no prefix": case("unigram", "xlm-roberta", NO_MAP, add_prefix_space=False),
    "XLM-R under BERT": case("unigram", "bert", tokenizer_class="XLMRobertaTokenizerFast"),
    "XLM-R, SentencePiece": case("unigram", "xlm-roberta", PLAIN),
    "the file under BERT": case(
        "unigram", "bert", tokenizer_class="PreTrainedTokenizerFast", do_lower_case=True
    ),
    "CamemBERT": case("unigram", "camembert"),
    "CamemBERT, own extras": case("unigram", "camembert", additional_special_tokens=["<new>"]),
    "CamemBERT, SentencePiece": case("unigram", "camembert", PLAIN),
    "DeBERTa": case("unigram", "deberta-v2"),
    "DeBERTa, no map": case("unigram", "deberta-v2", NO_MAP, do_lower_case=True),
    "DeBERTa, punctuation": case("unigram", "deberta-v2", split_by_punct=True, add_prefix_space=False),
    "DeBERTa, SentencePiece": case("unigram", "deberta-v2", PLAIN),
    "T5": case("unigram", "t5", extra_ids=0),
}


def answer(folder: Path) -> dict[str, Any]:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    singles = [tokenizer(text, add_special_tokens=False, return_offsets_mapping=True) for text in TEXTS]
    pair = tokenizer(*PAIR)
    tokens = tokenizer(DECODED, add_special_tokens=False)["input_ids"]
    assert tokenizer.unk_token_id not in tokens
    return {
        "tokens": [
            [[id_, *span] for id_, span in zip(each["input_ids"], each["offset_mapping"], strict=True)]
            for each in singles
        ],
        "empty": tokenizer("")["input_ids"],
        "pair": [pair["input_ids"], pair.get("token_type_ids", [0] * len(pair["input_ids"]))],
        "decoded": tokenizer.convert_tokens_to_string(tokenizer.convert_ids_to_tokens(tokens)),
    }


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    write_folder(FOLDER / "wordpiece", wordpiece_files())
    write_folder(
        FOLDER / "bytes",
        bpe_files(pre_tokenizers.ByteLevel(), special_tokens=SPECIALS, initial_alphabet=alphabet),
    )
    fallback = bpe_files(
        pre_tokenizers.Metaspace(), special_tokens=SPECIALS + [f"<0x{byte:02X}>" for byte in range(0xE8)]
    )
    file = json.loads(fallback["tokenizer.json"]) | {"added_tokens": []}
    write_folder(FOLDER / "fallback", {"tokenizer.json": file})
    write_folder(FOLDER / "unigram", unigram_files())
    lines = [{"texts": TEXTS, "pair": PAIR, "decoded": DECODED}]
    with tempfile.TemporaryDirectory() as scratch:
        for index, (name, each) in enumerate(CASES.items()):
            folder = edit_folder(FOLDER / each["folder"], Path(scratch, str(index)), each["edits"])
            lines.append({"name": name} | each | answer(folder))
    (FOLDER / "answers.jsonl").write_text(
        "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
    )


if __name__ == "__main__":
    main()
