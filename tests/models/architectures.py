"""Small modules whose weights cannot be drawn for each example alone, and data for them."""

from types import SimpleNamespace

import torch
from torch import nn

WORDS, LENGTH = 6, 5


def sentences(n=600, seed=0):
    """The label says whether word 0 occurs."""
    tokens = torch.randint(WORDS, (n, LENGTH), generator=torch.Generator().manual_seed(seed))
    return tokens, (tokens == 0).any(1).long()


class Reader(nn.Module):
    """An embedding, then a layer along the sequence, then a dense layer."""

    def __init__(self, kind):
        super().__init__()
        torch.manual_seed(0)
        self.kind, self.words = kind, nn.Embedding(WORDS, 4)
        self.mix = {
            "embedding": nn.Identity,
            "attention": lambda: nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
            "lstm": lambda: nn.LSTM(4, 4, batch_first=True),
            "gru": lambda: nn.GRU(4, 4, batch_first=True),
            "dense along a sequence": lambda: nn.Linear(4, 4),
        }[kind]()
        self.head = nn.Linear(4, 2)

    def forward(self, tokens):
        states = self.mix(self.words(tokens))
        return self.head((states[0] if isinstance(states, tuple) else states).amax(1))


class Masked(nn.Module):
    """Takes a tokenizer's keywords and returns `.logits`, as Hugging Face models do."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.words, self.head = nn.Embedding(WORDS, 4), nn.Linear(4, 2)

    def forward(self, input_ids, attention_mask=None):
        states = self.words(input_ids) - 100 * (1 - attention_mask[..., None])
        return SimpleNamespace(logits=self.head(states.amax(1)))


class Pretrained(nn.Module):
    """A frozen trunk of 40,000 weights under a new head. `seen` counts the trunk's examples."""

    seen = 0

    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        layers = nn.Linear(4, 200), nn.Tanh(), nn.Linear(200, 200), nn.Linear(200, 8)
        self.trunk, self.head = nn.Sequential(*layers).requires_grad_(False), nn.Linear(8, 2)

    def forward(self, x):
        Pretrained.seen += len(x.numpy())  # reading values keeps it from being traced
        return self.head(10 * self.trunk(x))
