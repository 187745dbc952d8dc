"""The one training loop, in plain torch, and the data that it reads."""
