"""Generates if-then knowledge about each utterance with COMET, or with an instruction model in its place."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import PositiveInt

from erc_platform.extractors.base import Dialogues, Extract, Extractor, Input, ModelName, Row, Turn
from erc_platform.extractors.inference.batching import by_tokens
from erc_platform.extractors.inference.probe import check_network
from erc_platform.extractors.inference.runtime import Runtime, to_numpy
from erc_platform.extractors.windows import MAX_WINDOWS, cut_at, in_windows

QUESTIONS = {
    "xIntent": "What does PersonX want?",
    "xAttr": "Which word describes PersonX's character?",
    "xEffect": "What happens to PersonX next?",
    "xReact": "How does PersonX feel?",
    "oEffect": "What happens to the listener next?",
    "oReact": "How does the listener feel?",
}
RELATIONS = tuple(QUESTIONS)
MAX_WORDS = 60
"""Of a quotation. A longer utterance makes several events."""
MAX_PROMPT_TOKENS = 384
TOKENS_TO_A_PROMPT = 5 * 96
"""A batch size counts prompts of five beams, each with 96 tokens of prompt and answer. Longer ones count for more."""

Tokens = tuple[int, ...]


def structure_events(turns: Sequence[Turn], max_windows: int = MAX_WINDOWS) -> list[Input[list[str]]]:
    """SSEAN's algorithm 1: each utterance as an event of PersonX's, with the reply when someone else speaks next.

    A long utterance has an event for each window, and the start of the reply goes with the last.
    """
    events = []
    for turn, following in zip(turns, [*turns[1:], None], strict=False):
        windows, cut = in_windows(turn.text.split(), MAX_WORDS, max_windows)
        own = [f'PersonX says "{" ".join(words)}"' for words in windows if words]
        if own and following and following.speaker != turn.speaker and (reply := following.text.split()[:MAX_WORDS]):
            own[-1] += f' to PersonY, and PersonY replies "{" ".join(reply)}"'
        events.append(Input(own, cut_at(MAX_WORDS * max_windows, "words") if cut else None))
    return events


def _row(events: Input[list[str]], answers: Iterator[Input[list[str]]]) -> Row:
    """`answers` come for each event's relations in turn."""
    if not events.item:
        return Row(status="absent", reason="no text")
    own = [next(answers) for _ in events.item for _ in RELATIONS]
    by_relation = {r: [a for each in own[n :: len(RELATIONS)] for a in each.item] for n, r in enumerate(RELATIONS)}
    cut = events.cut or next((each.cut for each in own if each.cut), None)
    return Row({"event": "\n".join(events.item), **by_relation}, reason=cut)


class Commonsense(Extractor):
    kind: Literal["commonsense"] = "commonsense"
    model: ModelName = "mismayil/comet-bart-ai2"
    prompt: Literal["comet", "comet_aaai", "question"] = "comet"
    """`comet_aaai` is for the checkpoint that takes no [GEN]; `question` for instruction models."""
    beams: PositiveInt = 5
    """Every beam is kept as an answer."""
    max_new_tokens: PositiveInt = 24
    tokenization: Literal["auto", "allenai", "plain"] = "auto"
    """`allenai` gives the tokens that COMET was trained on, and `plain` those of the prompt as it is written."""
    max_windows: PositiveInt = MAX_WINDOWS

    version: ClassVar = 2
    former_values: ClassVar = {"tokenization": "plain"}
    reads: ClassVar = ("speaker", "text")
    columns: ClassVar = {"event": pa.string(), **{relation: pa.list_(pa.string()) for relation in RELATIONS}}
    batch_sizes: ClassVar = (24, 384)
    gpu_item_bytes: ClassVar = 75e6
    shard_rows: ClassVar = 16

    def settled(self, models: Mapping[str, Path], source: Extractor | None = None) -> Self:
        if self.tokenization != "auto":
            return self
        plain = self.prompt == "question" or _is_bart_of_another_script(models["model"])
        return self.model_copy(update={"tokenization": "plain" if plain else "allenai"})

    def prompt_for(self, event: str, relation: str, tokenizer: Any, is_bart: bool) -> str:
        """AllenAI trained with Transformers 3.0.2, which dropped the spaces around an added token.

        They also put a space before BART's first word. Today's tokenizers do neither, so the text does both.
        """
        if self.prompt == "question":
            return f"{event}\n\n{QUESTIONS[relation]}"
        parts = [event, relation, *["[GEN]"] * (self.prompt == "comet")]
        if self.tokenization == "plain":
            return " ".join(parts)
        added = tokenizer.get_added_vocab()
        rest = (part if before in added or part in added else f" {part}" for before, part in pairwise(parts))
        return "".join([" " * is_bart, event, *rest])

    def load(self, runtime: Runtime) -> Extract:
        generate = self.settled(runtime.models)._load_generator(runtime)

        def extract(dialogues: Dialogues) -> list[Row]:
            by_turn = [events for turns in dialogues for events in structure_events(turns, self.max_windows)]
            answers = iter(generate([event for events in by_turn for event in events.item]))
            return [_row(events, answers) for events in by_turn]

        return extract

    def _load_generator(self, runtime: Runtime) -> Callable[[list[str]], list[Input[list[str]]]]:
        """From events to the answers for each one's relations in turn."""
        from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, GenerationConfig

        from erc_platform.extractors.inference.hugging_face import load_network, load_tokenizer
        from erc_platform.extractors.text.beams import BeamCache, project_once

        folder = runtime.models["model"]
        continues = not AutoConfig.from_pretrained(folder, trust_remote_code=False).is_encoder_decoder
        # Cutting on the left keeps the relation, which ends the prompt.
        tokenizer = load_tokenizer(folder, padding_side="left" if continues else "right", truncation_side="left")
        network = runtime.place(load_network(AutoModelForCausalLM if continues else AutoModelForSeq2SeqLM, folder))
        _check_generator(network, tokenizer, runtime)
        if shares := not continues and self.beams > 1:
            project_once(network, self.beams)
        chats = continues and self.prompt == "question" and tokenizer.chat_template

        # Only token ids are kept from the checkpoint: COMET-BART inherits a summariser's length and repeat rules.
        saved = network.generation_config
        comet_end = tokenizer.get_added_vocab().get("[EOS]") if continues else None
        network.generation_config = GenerationConfig(
            bos_token_id=saved.bos_token_id,
            eos_token_id=saved.eos_token_id if comet_end is None else comet_end,
            pad_token_id=tokenizer.pad_token_id,
            decoder_start_token_id=saved.decoder_start_token_id,
            forced_bos_token_id=saved.forced_bos_token_id,
            do_sample=False,
            num_beams=self.beams,
            num_return_sequences=self.beams,
            early_stopping=self.beams > 1,
            max_new_tokens=self.max_new_tokens,
        )

        def tokenize(events: list[str]) -> list[Tokens]:
            is_bart = network.config.model_type == "bart"
            prompts = [self.prompt_for(e, relation, tokenizer, is_bart) for e in events for relation in RELATIONS]
            if chats:
                turns = [[{"role": "user", "content": prompt}] for prompt in prompts]
                prompts = tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
            tokens = tokenizer(prompts, truncation=True, max_length=MAX_PROMPT_TOKENS, add_special_tokens=not continues)
            return list(map(tuple, tokens["input_ids"]))

        def answer(prompts: list[Tokens]) -> list[list[str]]:
            tokens = tokenizer.pad({"input_ids": list(map(list, prompts))}, return_tensors="pt").to(runtime.device)
            with runtime.inference():
                output = network.generate(
                    input_ids=tokens["input_ids"],
                    attention_mask=tokens["attention_mask"],
                    cache=BeamCache() if shares else None,
                )
            if continues:
                output = output[:, tokens["input_ids"].shape[1] :]
            texts = [
                text.partition("[EOS]")[0].strip() for text in tokenizer.batch_decode(output, skip_special_tokens=True)
            ]
            return [texts[start : start + self.beams] for start in range(0, len(texts), self.beams)]

        def generate(events: list[str]) -> list[Input[list[str]]]:
            prompts, answers = tokenize(events) if events else [], dict[Tokens, list[str]]()
            cached = {prompt: self.beams * (len(prompt) + self.max_new_tokens) for prompt in prompts}
            for batch in by_tokens(cached, runtime.batch_size * TOKENS_TO_A_PROMPT, most_items=runtime.batch_size):
                answers.update(zip(batch, answer(batch), strict=True))
            cut = cut_at(MAX_PROMPT_TOKENS, "tokens")
            return [Input(answers[prompt], cut if len(prompt) == MAX_PROMPT_TOKENS else None) for prompt in prompts]

        return generate


def _check_generator(network: Any, tokenizer: Any, runtime: Runtime) -> None:
    """Compares scores for the next token. Answers take longer, and a sound model may give two prompts the same one."""
    import torch

    from erc_platform.extractors.inference.hugging_face import sample_tokens

    def next_token_logits(prompt: Tokens) -> np.ndarray:
        inputs = {"input_ids": torch.tensor([prompt], device=runtime.device)}
        if network.config.is_encoder_decoder:
            inputs["decoder_input_ids"] = torch.zeros(1, 1, dtype=torch.long, device=runtime.device)
        with runtime.inference():
            return to_numpy(network(**inputs, use_cache=False).logits[0, -1])

    check_network(next_token_logits, *sample_tokens(tokenizer))


def _is_bart_of_another_script(folder: Path) -> bool:
    """AllenAI's script adds the relations to BART's vocabulary, and never [GEN]."""
    with suppress(OSError, ValueError):  # A damaged model is reported when it is loaded.
        config, added = (json.loads((folder / name).read_bytes()) for name in ("config.json", "added_tokens.json"))
        return config.get("model_type") == "bart" and "[GEN]" in added
    return False
