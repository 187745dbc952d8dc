"""python allenai_tokens.py PACKAGE FOLDER KIND PROMPTS: token ids from Transformers 3.0.2, as in COMET's training."""

import json
import sys
import types
from pathlib import Path

import tokenizers

package, folder, kind, prompts = sys.argv[1:]
# Only its tokenizers in plain Python are imported, and they need neither torch nor the old compiled library.
sys.modules["torch"] = sys.modules["tensorflow"] = None
sys.modules["transformers"] = old = types.ModuleType("transformers")
old.__path__, old.__version__ = [package], "3.0.2"
sys.modules["transformers.tokenization_utils_fast"] = types.SimpleNamespace(PreTrainedTokenizerFast=object)
tokenizers.ByteLevelBPETokenizer = None

from transformers.tokenization_gpt2 import GPT2Tokenizer  # noqa: E402
from transformers.tokenization_roberta import RobertaTokenizer  # noqa: E402

# In that version, BART's tokenizer is RoBERTa's under another name.
tokenizer = (RobertaTokenizer if kind == "bart" else GPT2Tokenizer)(f"{folder}/vocab.json", f"{folder}/merges.txt")
added = list(json.loads(Path(folder, "added_tokens.json").read_bytes()))
if kind == "bart":
    tokenizer.add_tokens(added)
else:
    tokenizer.add_special_tokens({"additional_special_tokens": added})
print(json.dumps([tokenizer(prompt, add_prefix_space=kind == "bart")["input_ids"] for prompt in json.loads(prompts)]))
