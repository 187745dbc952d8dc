"""bcLSTM, the bidirectional contextual LSTM. It does not tell speakers apart."""

from __future__ import annotations

from torch import Tensor, nn

from erc_models.baselines import BcLSTMConfig
from erc_models.baselines.text_cnn import UtteranceEncoder
from erc_models.batch import Batch
from erc_models.config import Inputs
from erc_models.layers import over_turns


class BcLSTM(nn.Module):
    def __init__(self, config: BcLSTMConfig, inputs: Inputs, classes: int) -> None:
        super().__init__()
        self.utterances = UtteranceEncoder(config, inputs)
        self.context = nn.LSTM(self.utterances.size, config.hidden_size, batch_first=True, bidirectional=True)
        self.dense = nn.Linear(2 * config.hidden_size, config.hidden_size)
        self.dropout = nn.Dropout(config.dropout)
        self.classifier = nn.Linear(config.hidden_size, classes)

    def forward(self, batch: Batch) -> Tensor:
        """Logits [N, classes]."""
        states = over_turns(self.context, batch, self.utterances(batch))
        return self.classifier(self.dropout(self.dense(states).relu()))
