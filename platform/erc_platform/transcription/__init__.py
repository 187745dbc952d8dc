"""From a raw recording to turns: voice activity, Whisper's words, and who spoke them."""
