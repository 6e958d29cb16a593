"""What `opvet shadow` costs, and which planted faults it names.

usage: bench_shadow.py [overhead [STEPS] | faults]    both by default

Times are CPU seconds on one thread.
"""

import contextlib
import resource
import sys
import tempfile
import time
import warnings

import torch
from torch import nn
from torch.nn import functional

import opvet


class Layer(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.norm1, self.norm2 = heads, nn.RMSNorm(width), nn.RMSNorm(width)
        self.q, self.k, self.v, self.o = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.gate, self.up = (nn.Linear(width, 3 * width, bias=False) for _ in range(2))
        self.act, self.down = nn.SiLU(), nn.Linear(3 * width, width, bias=False)

    def forward(self, x, cos, sin):
        def rotated(x):
            first, second = x.chunk(2, -1)
            return x * cos + torch.cat([-second, first], -1) * sin

        h = self.norm1(x)
        q, k, v = (
            part(h).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for part in (self.q, self.k, self.v)
        )
        mixed = functional.scaled_dot_product_attention(rotated(q), rotated(k), v, is_causal=True)
        x = x + self.o(mixed.transpose(1, 2).flatten(2))
        h = self.norm2(x)
        return x + self.down(self.act(self.gate(h)) * self.up(h))


class Llama(nn.Module):
    def __init__(self, words, width, heads, depth):
        super().__init__()
        self.size, self.embed = width // heads, nn.Embedding(words, width)
        self.layers = nn.ModuleList(Layer(width, heads) for _ in range(depth))
        self.norm, self.head = nn.RMSNorm(width), nn.Linear(width, words, bias=False)

    def forward(self, tokens):
        speeds = 10_000 ** (torch.arange(0, self.size, 2) / -self.size)
        angles = torch.arange(tokens.shape[1])[:, None] * speeds.repeat(2)
        x, cos, sin = self.embed(tokens), angles.cos(), angles.sin()
        for layer in self.layers:
            x = layer(x, cos, sin)
        logits = self.head(self.norm(x))
        return functional.cross_entropy(logits.flatten(0, 1), tokens.roll(-1, 1).flatten())


class ConvNet(nn.Sequential):
    def __init__(self):
        super().__init__(
            *(nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU()),
            *(nn.MaxPool2d(2), nn.Conv2d(16, 24, 3, stride=2), nn.GELU(), nn.Flatten(2)),
            *(nn.LayerNorm(49), nn.Linear(49, 40), nn.Tanh()),
        )

    def forward(self, images):
        return super().forward(images).square().mean()


def train(model, batch, steps):
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = model(batch())
        loss.backward()
        optimizer.step()
        yield loss


def resident_megabytes():
    with open("/proc/self/statm") as stream:
        return int(stream.read().split()[1]) * resource.getpagesize() >> 20


def overhead(steps):
    def run(watch):
        torch.manual_seed(0)
        model, memory, start = Llama(4096, 256, 8, 8), [], time.process_time()
        with watch() as report:
            for loss in train(model, lambda: torch.randint(4096, (4, 128)), steps):  # noqa: B007
                memory.append(resident_megabytes())
        return time.process_time() - start, memory, loss.item(), report

    # PyTorch loads its compiler with the first optimiser. opvet's own imports are counted.
    torch.optim.AdamW([torch.ones(1)]).zero_grad()
    plain, _, loss, _ = run(contextlib.nullcontext)
    watched, memory, same, report = run(lambda: opvet.shadow())
    print(f"{steps} steps: {plain:.1f} s alone, {watched:.1f} s shadowed: {watched / plain:.2f}x")
    print("MB at each tenth of the run:", *memory[steps // 10 - 1 :: steps // 10])
    print(f"{report.verdict}; {report.notes[-1]}; same loss: {loss == same}")


def scaled(result, _):
    result.mul_(1.001)


def lost_tile(result, _):
    result[(*(slice(size // 2, size // 2 + 8) for size in result.shape),)] = 0


def one_shape(result, first_shape):
    if result.shape == first_shape:
        result.mul_(1.01)


FAULTS = [
    ("llama", "mm.default", scaled),
    ("llama", "silu.default", scaled),
    ("llama", "rsqrt.default", scaled),
    ("llama", "_log_softmax.default", scaled),
    ("llama", "_scaled_dot_product_flash_attention_for_cpu.default", scaled),
    ("llama", "addcmul_.default", scaled),
    ("convnet", "native_layer_norm.default", scaled),
    ("llama", "cat.default", lost_tile),
    ("llama", "embedding.default", lost_tile),
    ("llama", "neg.default", lost_tile),
    ("convnet", "convolution.default", lost_tile),
    ("convnet", "gelu.default", lost_tile),
    ("llama", "pow.Tensor_Scalar", one_shape),
    ("llama", "sqrt.default", one_shape),
    ("convnet", "native_batch_norm.default", one_shape),
    ("llama", "silu_backward.default", scaled),
    ("llama", "_scaled_dot_product_flash_attention_for_cpu_backward.default", lost_tile),
    ("llama", "embedding_dense_backward.default", scaled),
    ("convnet", "convolution_backward.default", scaled),
    ("convnet", "max_pool2d_with_indices_backward.default", lost_tile),
]


@contextlib.contextmanager
def planted(overload, fault):
    """Override a CPU kernel with itself and the fault, in every dtype."""
    name, form = overload.split(".")
    func, shapes = getattr(getattr(torch.ops.aten, name), form), []
    sound = torch.library.get_kernel(func, "CPU")

    def kernel(keys, *args, **kwargs):
        result = sound.call_boxed(keys, *args, **kwargs)
        first = next(
            r for r in (result if isinstance(result, tuple) else [result]) if r is not None
        )
        if first.is_floating_point() and first.ndim:
            shapes.append(first.shape)
            fault(first, shapes[0])
        return result

    with torch.library._scoped_library("aten", "IMPL") as library:
        with warnings.catch_warnings(action="ignore"):
            library.impl(func, kernel, "CPU", with_keyset=True)
        yield


def one_step(name):
    """Gives the output of each layer, in order."""
    torch.manual_seed(0)
    model, batch = {
        "llama": (Llama(300, 64, 4, 2), torch.randint(300, (2, 48))),
        "convnet": (ConvNet(), torch.randn(4, 3, 32, 32)),
    }[name]
    outputs = {}
    for path, module in model.named_modules():
        module.register_forward_hook(
            lambda _, __, out, path=path: outputs.update({path or "the loss": out.detach()})
        )
    return outputs, lambda: list(train(model, lambda: batch, 1))


def faults():
    named = 0
    print(f"{'fault':78}{'opvet fails':14}allclose blames, at its defaults and at 1e-3")
    for name, overload, fault in FAULTS:
        (right, sound), (got, faulty) = one_step(name), one_step(name)
        sound()
        with tempfile.TemporaryDirectory() as scripts, planted(overload, fault):  # noqa: SIM117
            with opvet.shadow(scripts=scripts) as report:
                faulty()
        failed = {result.id.partition("/")[0] for result in report.failures}
        alone = failed == {overload.partition(".")[0]}
        named += alone
        blamed = []
        for tolerance in ({}, {"rtol": 1e-3, "atol": 1e-3}):
            off = [
                path for path in right if not torch.allclose(got[path], right[path], **tolerance)
            ]
            blamed.append(f"{len(off)} of {len(right)} from {off[0]}" if off else "nothing")
        verdict = "it alone" if alone else ", ".join(sorted(failed)) or "nothing"
        print(f"{f'{overload}, {fault.__name__}':78}{verdict:14}{'; '.join(blamed)}")
    print(f"{named} of {len(FAULTS)} named alone")


if __name__ == "__main__":
    part, *steps = sys.argv[1:] or ["both"]
    if part not in ("overhead", "faults", "both"):
        sys.exit(__doc__)
    torch.set_num_threads(1)
    if part != "faults":
        overhead(int(steps[0]) if steps else 100)
    if part != "overhead":
        faults()
