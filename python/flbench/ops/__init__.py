# SPDX-License-Identifier: Apache-2.0
"""Operators on cpu, cuda or flagos tensors, with autograd and PyTorch's own arguments.

`variant` chooses the kernel of one call and of its backward. Without it the routes decide, and
the default is "auto".
"""

# ruff: noqa: F403
from flbench.ops._activation import *
from flbench.ops._adamw import *
from flbench.ops._attention import *
from flbench.ops._convolution import *
from flbench.ops._cross_entropy import *
from flbench.ops._experts import *
from flbench.ops._fp8 import *
from flbench.ops._latent_attention import *
from flbench.ops._linear_attention.additive_rules import *
from flbench.ops._linear_attention.delta_rules import *
from flbench.ops._linear_attention.low_rank_rules import *
from flbench.ops._linear_attention.rwkv import *
from flbench.ops._matmul import *
from flbench.ops._norm import *
from flbench.ops._rope import *
from flbench.ops._sampling import *
from flbench.ops._softmax import *
from flbench.ops._w4a16 import *
from flbench.ops._w4a16_packing import *

__all__ = [name for name, value in sorted(globals().items()) if callable(value)]
