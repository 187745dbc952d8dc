"""DialogueRNN in its bidirectional form, with no attention over the emotion states. Listeners' states do not change."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from erc_models.baselines import DialogueRNNConfig
from erc_models.baselines.text_cnn import UtteranceEncoder
from erc_models.batch import Batch
from erc_models.config import Inputs


class Direction(nn.Module):
    """For utterance u_t of speaker s:

    g_t = GRU_G(g_{t-1}, u_t + q_s)                      the global state; + concatenates
    c_t = sum over i < t of softmax(u_t W g_i) g_i       the context
    q_s = GRU_P(q_s, u_t + c_t)                          the speaker's state
    e_t = GRU_E(e_{t-1}, q_s)                            the emotion state
    """

    def __init__(self, config: DialogueRNNConfig, size: int) -> None:
        super().__init__()
        self.conversation = nn.GRUCell(size + config.state_size, config.state_size)
        self.attention = nn.Linear(size, config.state_size, bias=False)
        self.party = nn.GRUCell(size + config.state_size, config.state_size)
        self.emotion = nn.GRUCell(config.state_size, config.hidden_size)

    def forward(self, batch: Batch, utterances: Tensor, speakers: Tensor) -> Tensor:
        """utterances [N, size] and speakers [N] to emotion states [N, hidden_size]."""
        speakers, queries = batch.pad(speakers), batch.pad(self.attention(utterances)).unbind(dim=1)
        dialogues = torch.arange(len(speakers), device=speakers.device)
        parties = utterances.new_zeros(len(speakers), int(speakers.max()) + 1, self.party.hidden_size)
        overall: list[Tensor] = []
        emotions: list[Tensor] = []
        for turn, said in enumerate(batch.pad(utterances).unbind(dim=1)):
            who = (dialogues, speakers[:, turn])
            context = torch.zeros_like(state := parties[who])
            if overall:
                earlier = torch.stack(overall, dim=1)
                shares = (earlier * queries[turn][:, None]).sum(dim=-1, keepdim=True).softmax(dim=1)
                context = (shares * earlier).sum(dim=1)
            overall.append(self.conversation(torch.cat([said, state], dim=-1), overall[-1] if overall else None))
            state = self.party(torch.cat([said, context], dim=-1), state)
            parties = parties.index_put(who, state)
            emotions.append(self.emotion(state, emotions[-1] if emotions else None))
        return torch.stack(emotions, dim=1)[batch.turns]


class DialogueRNN(nn.Module):
    def __init__(self, config: DialogueRNNConfig, inputs: Inputs, classes: int) -> None:
        super().__init__()
        self.utterances = UtteranceEncoder(config, inputs)
        self.ahead, self.behind = (Direction(config, self.utterances.size) for _ in range(2))
        self.dense = nn.Linear(2 * config.hidden_size, config.hidden_size)
        self.dropout = nn.Dropout(config.dropout)
        self.classifier = nn.Linear(config.hidden_size, classes)

    def forward(self, batch: Batch) -> Tensor:
        """Logits [N, classes]."""
        utterances = self.utterances(batch)
        lengths = batch.turns.sum(dim=1)
        first_plus_last = (2 * lengths.cumsum(dim=0) - lengths - 1).repeat_interleave(lengths)
        mirror = first_plus_last - torch.arange(len(utterances), device=lengths.device)
        ahead = self.ahead(batch, utterances, batch.speakers)
        behind = self.behind(batch, utterances[mirror], batch.speakers[mirror])[mirror]
        return self.classifier(self.dropout(self.dense(torch.cat([ahead, behind], dim=-1)).relu()))
