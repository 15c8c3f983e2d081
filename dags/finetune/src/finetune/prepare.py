"""Cuts the texts into blocks of tokens, and holds a tenth of them back for the evaluation."""

import json
from pydoc_data.topics import topics

from transformers import AutoTokenizer

from finetune import settings


def load_texts():
    """Python's language reference, which comes with Python. Put your own texts here."""
    return sorted(set(topics.values()))


def main():
    arguments = settings.parser(__doc__).parse_args()
    tokenizer = AutoTokenizer.from_pretrained(arguments.config["model"])
    size = arguments.config["block_size"]
    # Some pages quote others, and no paragraph may be on both sides of the split.
    paragraphs = list(dict.fromkeys(part for text in load_texts() for part in text.split("\n\n")))
    cut = len(paragraphs) * 9 // 10
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name, part in {"train": paragraphs[:cut], "held-out": paragraphs[cut:]}.items():
        tokens = tokenizer("\n\n".join(part), verbose=False)["input_ids"]
        blocks = [tokens[start : start + size] for start in range(0, len(tokens) - size + 1, size)]
        (arguments.folder / f"{name}.json").write_text(json.dumps(blocks))
        print(f"{name}: {len(blocks)} blocks of {size} tokens")


if __name__ == "__main__":
    main()
