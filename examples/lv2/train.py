"""Train a small WaveNet to sound like an overdrive pedal, and write overdrive.onnx.

It needs PyTorch and onnx. The pedal here is a formula; for a real one, put its recordings in place
of `plucks` and `pedal`. The model is an ordinary offline one, and knows nothing of blocks.
"""

import torch
from torch import nn
from torch.nn import functional

RATE, LENGTH, BATCH, STEPS = 48_000, 1024, 8, 1500


class WaveNet(nn.Module):
    def __init__(self, width=8, dilations=(1, 2, 4, 8, 16, 32)):
        super().__init__()
        self.enter, self.leave = nn.Conv1d(1, width, 1), nn.Conv1d(width, 1, 1)
        self.wide = nn.ModuleList(nn.Conv1d(width, width, 3, dilation=d) for d in dilations)
        self.knob = nn.ModuleList(nn.Linear(1, 2 * width) for _ in dilations)
        self.mix = nn.ModuleList(nn.Conv1d(width, width, 1) for _ in dilations)

    def forward(self, audio, drive):
        x, skip = self.enter(audio), 0
        for wide, knob, mix in zip(self.wide, self.knob, self.mix, strict=True):
            gain, shift = knob(drive).unsqueeze(2).chunk(2, dim=1)
            z = torch.tanh(wide(functional.pad(x, (2 * wide.dilation[0], 0))) * (1 + gain) + shift)
            x, skip = x + mix(z), skip + z
        return self.leave(skip)


def plucks():
    """Chords of three notes with their overtones, at any loudness."""
    pitches = 82 * 2 ** (3 * torch.rand(BATCH, 3, 1, 1))
    overtones = torch.arange(1.0, 9).reshape(8, 1)
    turns = pitches * overtones * torch.arange(LENGTH) / RATE + torch.rand(BATCH, 3, 8, 1)
    chords = (torch.sin(2 * torch.pi * turns) / overtones).sum((1, 2)).unsqueeze(1)
    return chords * torch.rand(BATCH, 1, 1) / 5


def pedal(audio, drive):
    """Lopsided soft clipping, and then a low-pass filter."""
    bias = torch.tensor(0.2)
    clipped = torch.tanh(audio * (1 + 9 * drive.unsqueeze(2)) + bias) - torch.tanh(bias)
    response = 0.8 ** torch.arange(31.0, -1, -1).reshape(1, 1, 32)
    return functional.conv1d(functional.pad(clipped, (31, 0)), response) / 10


def main():
    torch.manual_seed(0)
    model = WaveNet()
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=STEPS)
    for _ in range(STEPS):
        audio, drive = plucks(), torch.rand(BATCH, 1)
        wanted = pedal(audio, drive)
        loss = (model(audio, drive) - wanted).square().mean() / wanted.square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    print(f"error-to-signal ratio: {loss.item():.4f}")
    torch.onnx.export(
        model.eval(),
        (audio[:1], drive[:1]),
        "overdrive.onnx",
        input_names=["audio", "drive"],
        output_names=["result"],
        dynamic_axes={"audio": {2: "time"}, "result": {2: "time"}},
        dynamo=False,
    )


if __name__ == "__main__":
    main()
