"""distilgpt2 trains on "cuda" with autocast under `gpulib run`, beside plain float32 on the CPU.

Run `python benchmarks/torch_training.py`. It needs `transformers`, which downloads the model. It
exits with 1 if the losses disagree, or if gpulib takes over 1.5 times as long. A time is the CPU
time of a whole process, on one thread.
"""

import json
import os
import subprocess
import sys

STEPS, BATCH, LENGTH, TARGET = 4, 4, 128, 1.5


def train(device, steps):
    import torch
    from transformers import AutoModelForCausalLM

    torch.manual_seed(0)
    tokens = torch.randint(1000, (BATCH, LENGTH)).to(device)
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    # With a scale this low no step overflows, so none is skipped.
    scaler = torch.amp.GradScaler(device, init_scale=256, enabled=device == "cuda")
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        with torch.autocast(device, enabled=device == "cuda"):
            loss = model(tokens, labels=tokens).loss
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
    print(json.dumps(losses))


def measure(*arguments):
    before = os.times()
    # On a GPU, transformers would download prebuilt kernels, which the emulator cannot run.
    environment = os.environ | {"OMP_NUM_THREADS": "1", "USE_HUB_KERNELS": "0"}
    command = [sys.executable, *arguments]
    run = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8")
    if run.returncode:
        sys.exit(run.stderr)
    after = os.times()
    seconds = after.children_user + after.children_system
    return seconds - before.children_user - before.children_system, json.loads(run.stdout)


def main():
    # Neither side should pay for what is done once: the download, and building the device.
    measure("-m", "gpulib", "run", __file__, "--", "cuda", "0")
    plain, plain_losses = measure(__file__, "cpu", str(STEPS))
    ours, our_losses = measure("-m", "gpulib", "run", __file__, "--", "cuda", str(STEPS))
    for name, seconds, losses in ("plain", plain, plain_losses), ("gpulib", ours, our_losses):
        print(f"{name:8}{seconds:6.1f} s   losses", *(f"{loss:.2f}" for loss in losses))
    print(f"ratio {ours / plain:.2f}, and the target is {TARGET}")
    # Dropout draws other numbers on each side.
    agree = all(abs(a - b) < 0.03 * a for a, b in zip(plain_losses, our_losses, strict=True))
    sys.exit(not agree or ours > TARGET * plain)


if __name__ == "__main__":
    train(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else main()
