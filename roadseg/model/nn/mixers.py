"""Token mixers, whose receptive field is the whole tile. Tensors are (batch, height, width, channels).

The attribute names of submodules and parameters are the tensor names in weights files, so they must not change.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from roadseg.model.architectures import count_attention_heads
from roadseg.model.kernels.scan_orders import DIRECTIONS_BY_PATTERN
from roadseg.model.nn.layers import DepthwiseConv, LayerNorm
from roadseg.model.scan import ScanFunction, fused, reference
from roadseg.model.scan.orders import get_token_order

# Up to this token count the attention scores fit in a CPU's cache, and explicit products beat torch's fused kernel.
_MAX_UNFUSED_TOKENS = 1024


class ScanMixer(nn.Module):
    """The mixer of an `m` block: VMamba's SS2D without its output gate. `roadseg.model.scan` has the equations."""

    def __init__(self, channels: int, scan_pattern: str) -> None:
        super().__init__()
        self.scan_pattern = scan_pattern
        self.scan_function: ScanFunction = fused.run_scan
        rank = math.ceil(channels / 16)
        direction_count = 1 if scan_pattern == "vertical-2d" else len(DIRECTIONS_BY_PATTERN[scan_pattern])
        self.project = nn.Linear(channels, channels, bias=False)
        self.conv = DepthwiseConv(channels, 3, bias=False)
        self.gates = nn.Linear(channels, direction_count * (rank + 2), bias=False)  # Mamba's x_proj
        # Mamba's dt_proj. The bias is the inverse softplus of a log-uniform step size.
        bound = rank**-0.5
        self.step_weight = nn.Parameter(torch.empty(direction_count, rank, channels).uniform_(-bound, bound))
        step_size = torch.empty(direction_count, channels).uniform_(math.log(0.001), math.log(0.1)).exp()
        self.step_bias = nn.Parameter(step_size.expm1().log())
        self.log_rate = nn.Parameter(torch.zeros(direction_count, channels))  # Mamba's A_log
        self.skip = nn.Parameter(torch.ones(direction_count, channels))  # Mamba's D
        self.norm = LayerNorm(channels)
        self.out = nn.Linear(channels, channels, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[1:3]
        tokens = F.silu(self.conv(self.project(x))).flatten(1, 2)
        gates = self.gates(tokens).unflatten(-1, (len(self.skip), -1))
        scan_inputs = tokens, gates, self.step_weight, self.step_bias, self.log_rate.exp()
        if self.scan_pattern == "vertical-2d":
            y = reference.run_scan_2d(*scan_inputs, height)
        else:
            y = self.scan_function(*scan_inputs, get_token_order(self.scan_pattern, height, width, x.device))
        y = torch.addcmul(y, tokens, self.skip.sum(0)).to(tokens.dtype)
        return self.out(self.norm(y)).view_as(x)


class AttentionMixer(nn.Module):
    """The mixer of an `a` block: global multi-head self-attention without positional encoding."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.head_count = count_attention_heads(channels)
        self.project = nn.Linear(channels, 3 * channels)
        self.out = nn.Linear(channels, channels)

    def project_qkv(self, x: Tensor) -> Tensor:
        """Return the queries, keys and values: (3, batch, heads, tokens, channels per head)."""
        return self.project(x).flatten(1, 2).unflatten(-1, (3, self.head_count, -1)).permute(2, 0, 3, 1, 4)

    def project_output(self, y: Tensor, output_shape: torch.Size) -> Tensor:
        """Merge the heads of `y`, (batch, heads, tokens, channels per head), and apply the output projection."""
        return self.out(y.transpose(1, 2).reshape(output_shape))

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.project_qkv(x)
        if x.is_cpu and query.shape[2] <= _MAX_UNFUSED_TOKENS:
            y = ((query * query.shape[-1] ** -0.5) @ key.mT).softmax(-1) @ value
        else:
            y = F.scaled_dot_product_attention(query, key, value)
        return self.project_output(y, x.shape)
