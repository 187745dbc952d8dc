# `llm` on SmolLM2-135M-Instruct, which trains on a laptop. It reads only the past, at half the cost.
extends: llm
features:
  text: {model: HuggingFaceTB/SmolLM2-135M-Instruct, context: past}
finetune:
  text:
    lora: {rank: 16, alpha: 64, dropout: 0, four_bit: false}
    gradient_checkpointing: false
    batch_tokens: 700
    epochs: 2
    learning_rate: 4e-4
    head_learning_rate: 1e-4
