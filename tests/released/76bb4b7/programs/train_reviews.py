"""Train a small model to tell praise from complaint."""

import argparse
import math
import random
import time
from collections import Counter

import numpy as np

import gpulib
from gpulib import nn

SOURCE = """
__global__ void look_up(const float* table, const unsigned* ids, float* out, int n, int width) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n * width) return;
    size_t row = ids[i / width];
    out[i] = table[row * width + i % width];
}

__global__ void hand_back(float* table, const unsigned* ids, const float* grad, int n, int width) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n * width) return;
    size_t row = ids[i / width];
    atomicAdd(table + row * width + i % width, grad[i]);
}
"""
look_up = gpulib.Kernel(SOURCE, "look_up")
hand_back = gpulib.Kernel(SOURCE, "hand_back")

THINGS = ["kettle", "lamp", "chair", "printer", "bicycle", "radio", "blanket", "clock"]
PRAISE = ["sturdy", "quiet", "handsome", "cheap", "quick", "reliable"]
COMPLAINT = ["flimsy", "noisy", "ugly", "costly", "slow", "broken"]
FILLERS = ["very", "rather", "really", "quite", "so"]
LETTERS = [
    ("the kettle is very quiet", 1),
    ("the lamp is rather ugly", 0),
    ("the radio is really reliable", 1),
    ("the chair is quite wobbly", 0),
    ("the clock is so slow", 0),
    ("the bicycle is very quick", 1),
]
PADDING, UNKNOWN, LENGTH = 0, -1, 8


def read_settings():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--width", type=int, default=16)
    parser.add_argument("--rate", type=float, default=0.05)
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def write_review():
    label = random.randrange(2)
    words = ["the", random.choice(THINGS), "is"]
    words += random.sample(FILLERS, random.randint(0, 2))
    words.append(random.choice(PRAISE if label else COMPLAINT))
    return " ".join(words), label


class Vocabulary:
    def __init__(self, texts):
        counts = Counter(word for text in texts for word in text.split())
        self.words = ["<pad>"] + [word for word, _ in counts.most_common()]
        self.ids = {word: number for number, word in enumerate(self.words)}

    def __len__(self):
        return len(self.words)

    def encode(self, text):
        ids = [self.ids.get(word, UNKNOWN) for word in text.split()]
        return ids + [PADDING] * (LENGTH - len(ids))


def batches(reviews, vocabulary, size):
    for start in range(0, len(reviews), size):
        chosen = reviews[start : start + size]
        ids = np.array([vocabulary.encode(text) for text, _ in chosen])
        labels = np.array([label for _, label in chosen])
        yield gpulib.asarray(ids.astype("uint32")), gpulib.asarray(labels)


def embed_gradient(grad, result, table, ids):
    total = gpulib.zeros_like(table)
    hand_back((grad.size // 128 + 1,), (128,), (total, ids, grad, ids.size, table.shape[1]))
    return total, None


@gpulib.custom_gradient(embed_gradient)
def embed(table, ids):
    out = gpulib.empty((*ids.shape, table.shape[1]), "float32")
    look_up((out.size // 128 + 1,), (128,), (table, ids, out, ids.size, table.shape[1]))
    return out


class Embedding:
    def __init__(self, words, width, rng):
        self.table = rng.normal(0, 0.3, (words, width), "float32")

    def __call__(self, ids):
        return embed(self.table, ids)


class Residual:
    def __init__(self, width, rng):
        self.up = nn.Dense(width, 2 * width, gpulib.tanh, rng=rng)
        self.down = nn.Dense(2 * width, width, rng=rng)

    def __call__(self, x):
        return x + self.down(self.up(x))


class Classifier:
    def __init__(self, words, width, rng):
        self.embedding = Embedding(words, width, rng)
        self.block = Residual(width, rng)
        self.head = nn.Dense(width, 2, rng=rng)

    def __call__(self, ids):
        x = self.embedding(ids)
        x = x.mean(axis=1)
        x = self.block(x)
        return self.head(x)


class Average:
    def __init__(self):
        self.total = 0.0
        self.count = 0

    def add(self, value, weight):
        self.total += value * weight
        self.count += weight

    @property
    def value(self):
        return self.total / max(self.count, 1)


def rate_at(epoch, epochs, top):
    if epoch == 0:
        return top / 2
    return top * (1 + math.cos(math.pi * epoch / epochs)) / 2


def loss_of(model, ids, labels):
    return nn.logit_cross_entropy(model(ids), labels)


def train_epoch(model, optimiser, data):
    losses = Average()
    for ids, labels in data:
        loss, grads = gpulib.value_and_grad(loss_of)(model, ids, labels)
        optimiser.step(model, grads)
        losses.add(float(loss), len(labels))
    return losses.value


def accuracy(model, data):
    hits = Average()
    for ids, labels in data:
        guesses = model(ids).argmax(axis=-1)
        right = (guesses == labels).mean()
        hits.add(float(right), len(labels))
    return hits.value


def main():
    settings = read_settings()
    random.seed(settings.seed)
    rng = gpulib.random.default_rng(settings.seed)
    reviews = [write_review() for _ in range(320)]
    training, held_out = reviews[:256], reviews[256:]
    vocabulary = Vocabulary(text for text, _ in training)
    model = Classifier(len(vocabulary), settings.width, rng)
    print(f"{sum(array.size for array in nn.arrays(model).values()):,} parameters")
    optimiser = nn.Adam(settings.rate)
    best, began = 0.0, time.perf_counter()
    for epoch in range(settings.epochs):
        random.shuffle(training)
        optimiser.rate = rate_at(epoch, settings.epochs, settings.rate)
        loss = train_epoch(model, optimiser, batches(training, vocabulary, settings.batch))
        score = accuracy(model, batches(held_out, vocabulary, settings.batch))
        print(f"epoch {epoch}: loss {loss:.1f}, accuracy {score:.1f}")
        if epoch % 3 == 2:
            on_letters = accuracy(model, batches(LETTERS, vocabulary, settings.batch))
            print(f"on customers' letters: {on_letters:.1f}")
        if score > best:
            best = score
        elif epoch > 3:
            print("no longer improving")
            break
    print(f"trained in {time.perf_counter() - began:.1f} s")


if __name__ == "__main__":
    main()
