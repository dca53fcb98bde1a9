# SPDX-License-Identifier: Apache-2.0
"""Small problems and solutions in the public sets' formats."""

import json
import textwrap

RELU = """\
import torch
import torch.nn as nn

class Model(nn.Module):
    def forward(self, x):
        return torch.relu(x)

batch_size, dim = 8, 1 << 6

def get_inputs():
    return [torch.rand(batch_size, dim)]

def get_init_inputs():
    return []
"""
BLOCK = """\
import torch
import torch.nn as nn

class Model(nn.Module):
    def __init__(self, width, bias_shape):
        super().__init__()
        self.linear = nn.Linear(width, width)
        self.bias = nn.Parameter(torch.randn(bias_shape))
        self.norm = nn.LayerNorm(width)

    def forward(self, x):
        return self.norm(self.linear(x) * 0.5 + self.bias)

batch_size = 8
width = 32
bias_shape = (width,)

def get_inputs():
    return [torch.rand(batch_size, width)]

def get_init_inputs():
    return [width, bias_shape]
"""
SCALED = {
    "name": "scaled_add",
    "op_type": "add",
    "axes": {
        "rows": {"type": "var"},
        "half": {"type": "const", "value": 16},
        "width": {"type": "expr", "expression": "2 * half"},
    },
    "inputs": {
        "x": {"shape": ["rows", "width"], "dtype": "float32"},
        "y": {"shape": ["width"], "dtype": "float32"},
        "alpha": {"shape": None, "dtype": "float32"},
    },
    "outputs": {"out": {"shape": ["rows", "width"], "dtype": "float32"}},
    "reference": "def run(x, y, alpha):\n    return x + alpha * y\n",
}
RETURNS = "import torch\ndef run(x, y, alpha):\n    return torch.add(x, y, alpha=alpha)\n"
WRITES = "import torch\ndef run(x, y, alpha, out):\n    torch.add(x, y, alpha=alpha, out=out)\n"


def model_new(forward, init="", top=""):
    def block(text):
        return textwrap.indent(textwrap.dedent(text).strip(), " " * 8)

    return (
        f"{top}\nclass ModelNew(Model):\n    def __init__(self, *args):\n"
        f"        super().__init__(*args)\n{block(init)}\n"
        f"    def forward(self, x):\n{block(forward)}\n"
    )


def workload(rows, uuid=None, inputs=None, **fields):
    inputs = {"x": {"type": "random"}, "alpha": {"type": "scalar", "value": 0.5}} | (inputs or {})
    return {"uuid": uuid or f"rows-{rows}", "axes": {"rows": rows}, "inputs": inputs, **fields}


def solution_json(sources, name="mine", definition="scaled_add", **spec):
    sources = {"kernel.py": sources} if isinstance(sources, str) else sources
    usual = {"entry_point": f"{next(iter(sources))}::run", "destination_passing_style": False}
    language = {} if "language" in spec else {"languages": ["pytorch"]}
    return {
        "name": name,
        "definition": definition,
        "author": "tests",
        "spec": usual | language | spec,
        "sources": [{"path": path, "content": text} for path, text in sources.items()],
    }


def write_files(folder, files):
    """A list is written as JSON lines, and a dict as JSON."""
    for name, content in files.items():
        if isinstance(content, list):
            content = "".join(json.dumps(line) + "\n" for line in content)
        elif isinstance(content, dict):
            content = json.dumps(content)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder
