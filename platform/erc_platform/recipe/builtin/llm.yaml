# Qwen3-8B with a LoRA adapter, on text alone, with PRC-Emo's LoRA settings. Unproven: it has run only at a tiny size.
features:
  text: {kind: text, model: Qwen/Qwen3-8B, context: dialogue, layers: 1} # context: past, for live conversations
finetune:
  text:
    lora: {rank: 32, alpha: 128, dropout: 0.05, four_bit: true}
    gradient_checkpointing: true
    batch_tokens: 4096 # About twelve of MELD's dialogues, so that several GPUs can share a step.
    epochs: 4
    learning_rate: 3e-4
    head_learning_rate: 1e-5
    weight_decay: 0
    warmup: 0.03
    clip_norm: 0.3
    averaging: 0
inputs:
  text: [text]
model: {kind: ensemble, moods: false, cross_fit: 5}
train:
  epochs: 10
  batch_size: 32
  learning_rate: 3e-4
