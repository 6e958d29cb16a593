"""https://github.com/state-spaces/mamba/pull/371
When B does not vary over time, the selective scan folds it into C and leaves it out of the state,
so the output is right but the last state that it returns lacks the factor B.
"""

import torch
import torch.nn.functional as F
from _parts import tiles, variants


def reference(u, delta, a_log, b, c):
    step, a = F.softplus(delta.float()), -a_log.float().exp()
    state, ys = step.new_zeros(len(u), *a.shape), []
    for t in range(u.shape[-1]):
        b_t = b.float() if b.dim() == 2 else b[:, None, :, t].float()
        dt = step[:, :, t, None]
        state = (dt * a).exp() * state + dt * b_t * u[:, :, t, None].float()
        ys.append((state * c[:, None, :, t].float()).sum(-1))
    return torch.stack(ys, -1).to(u.dtype), state


def _scan(decay, drive):
    """Inclusive scan of h -> decay * h + drive along the last axis, by doubling."""
    reach = 1
    while reach < decay.shape[-1]:
        drive = drive + decay * F.pad(drive[..., :-reach], (reach, 0))
        decay = decay * F.pad(decay[..., :-reach], (reach, 0), value=1.0)
        reach *= 2
    return decay, drive


def _kernel(bug, u, delta, a_log, b, c):
    a, constant = -a_log.float().exp().unsqueeze(-1), b.dim() == 2
    y, state = u.new_zeros(u.shape), a.new_zeros(len(u), *a.shape)
    for part in tiles(u.shape[-1], 128):
        step = F.softplus(delta[:, :, None, part].float())
        drive, readout = step * u[:, :, None, part].float(), c[:, None, :, part].float()
        if constant:
            readout = readout * b.float().unsqueeze(-1)
        else:
            drive = drive * b[:, None, :, part].float()
        decay, drive = _scan((step * a).exp(), drive)
        states = decay * state + drive
        y[..., part], state = (states * readout).sum(2).to(u.dtype), states[..., -1:]
    last = state.squeeze(-1).contiguous()
    return y, last * b.float() if constant and not bug else last


fixed, buggy = variants(_kernel)


def example():
    u, delta = torch.randn(2, 6, 40), torch.randn(2, 6, 40)
    return u, delta, torch.randn(6, 8), torch.randn(2, 8, 40), torch.randn(2, 8, 40)


def witness():
    u, delta, a_log, _, c = example()
    return u, delta, a_log, torch.randn(6, 8), c


OPTIONS = {"dtypes": ["float32", "bfloat16"]}
