"""Train a small transformer to tag words. It fails in its second epoch, inside PyTorch."""

import argparse
import math
import random
import time
from collections import Counter

import torch
from torch import nn
from torch.nn import functional

WORDS = {
    "article": ["the", "a", "this", "that", "every", "some"],
    "adjective": ["red", "quiet", "old", "bright", "heavy", "small", "quick", "cold"],
    "noun": ["river", "engine", "garden", "letter", "window", "market", "bridge", "signal"],
    "verb": ["moves", "holds", "finds", "covers", "follows", "lifts", "crosses"],
}
PATTERN = ["article", "adjective", "noun", "verb"]
PADDING = 0


def read_settings():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--depth", type=int, default=2)
    parser.add_argument("--rate", type=float, default=3e-3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cuda")
    return parser.parse_args()


def write_sentence(length):
    tags = [PATTERN[at % len(PATTERN)] for at in range(length)]
    words = [random.choice(WORDS[tag]) for tag in tags]
    return words, tags


def make_corpus(count, longest):
    corpus = []
    for _ in range(count):
        corpus.append(write_sentence(random.randint(4, longest)))
    return corpus


class Vocabulary:
    def __init__(self, sequences):
        counts = Counter(item for sequence in sequences for item in sequence)
        self.items = ["<pad>"] + [item for item, _ in counts.most_common()]
        self.ids = {item: number for number, item in enumerate(self.items)}

    def __len__(self):
        return len(self.items)

    def encode(self, sequence, length):
        ids = [self.ids[item] for item in sequence]
        return ids + [PADDING] * (length - len(ids))

    def decode(self, ids):
        return [self.items[number] for number in ids if number != PADDING]


def batches(corpus, words, tags, size, length, device):
    random.shuffle(corpus)
    for start in range(0, len(corpus) - size + 1, size):
        chosen = corpus[start : start + size]
        x = torch.tensor([words.encode(sentence, length) for sentence, _ in chosen])
        y = torch.tensor([tags.encode(labels, length) for _, labels in chosen])
        yield x.to(device), y.to(device)


class Attention(nn.Module):
    def __init__(self, width, heads=4):
        super().__init__()
        self.heads = heads
        self.project = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)

    def forward(self, x):
        rows, length, width = x.shape
        parts = self.project(x).view(rows, length, 3, self.heads, -1)
        q, k, v = parts.permute(2, 0, 3, 1, 4)
        weights = (q @ k.transpose(-1, -2) / math.sqrt(q.shape[-1])).softmax(-1)
        mixed = (weights @ v).transpose(1, 2).reshape(rows, length, width)
        return self.merge(mixed)


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first_norm = nn.LayerNorm(width)
        self.attention = Attention(width)
        self.second_norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, x):
        x = x + self.attention(self.first_norm(x))
        x = x + self.down(functional.gelu(self.up(self.second_norm(x))))
        return x


class Tagger(nn.Module):
    def __init__(self, words, tags, width, depth):
        super().__init__()
        self.words = nn.Embedding(words, width, padding_idx=PADDING)
        self.places = nn.Embedding(16, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(depth))
        self.dropout = nn.Dropout(0.1)
        self.head = nn.Linear(width, tags)

    def forward(self, tokens):
        places = torch.arange(tokens.shape[1], device=tokens.device)
        x = self.words(tokens)
        x = x + self.places(places)
        x = self.dropout(x)
        for block in self.blocks:
            x = block(x)
        return self.head(x)


class Average:
    def __init__(self):
        self.total = 0.0
        self.count = 0

    def add(self, value):
        self.total += value
        self.count += 1

    @property
    def value(self):
        return self.total / max(self.count, 1)


def rate_at(step, top, warm_up=10, last=200):
    if step < warm_up:
        return top * (step + 1) / warm_up
    progress = min((step - warm_up) / (last - warm_up), 1)
    return top * (1 + math.cos(math.pi * progress)) / 2


def train_epoch(model, optimiser, data, top, step):
    model.train()
    losses = Average()
    for x, y in data:
        for group in optimiser.param_groups:
            group["lr"] = rate_at(step, top)
        scores = model(x)
        loss = functional.cross_entropy(scores.flatten(0, 1), y.flatten(), ignore_index=PADDING)
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        losses.add(loss.item())
        step += 1
    return losses.value, step


@torch.no_grad()
def accuracy(model, data):
    model.eval()
    hits = Average()
    for x, y in data:
        real = y != PADDING
        hits.add((model(x).argmax(-1) == y)[real].float().mean().item())
    return hits.value


def main():
    settings = read_settings()
    random.seed(settings.seed)
    torch.manual_seed(settings.seed)
    sample = make_corpus(200, 12)
    words = Vocabulary(sentence for sentence, _ in sample)
    tags = Vocabulary(labels for _, labels in sample)
    model = Tagger(len(words), len(tags), settings.width, settings.depth).to(settings.device)
    print(f"{sum(p.numel() for p in model.parameters()):,} parameters")
    optimiser = torch.optim.AdamW(model.parameters(), settings.rate)
    best, step, began = 0.0, 0, time.perf_counter()
    for epoch in range(settings.epochs):
        longest = 12 + 6 * epoch  # sentences grow as training goes on
        corpus = make_corpus(320, longest)
        data = batches(corpus, words, tags, settings.batch, longest, settings.device)
        loss, step = train_epoch(model, optimiser, data, settings.rate, step)
        score = accuracy(model, batches(sample, words, tags, 50, 12, settings.device))
        print(f"epoch {epoch}: loss {loss:.3f}, accuracy {score:.3f}")
        if score > best:
            best = score
        elif epoch > 2:
            print("no longer improving")
            break
    print(f"trained in {time.perf_counter() - began:.1f} s; best accuracy {best:.3f}")


if __name__ == "__main__":
    main()
