# SPDX-License-Identifier: Apache-2.0
"""What a forked process does for the judge. Each public method can be called over its socket."""

import gc
import json
import os
import pickle
import socket
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from flbench._harness import bridge
from flbench._harness.user_sources import UserSources
from flbench._judge import messages
from flbench._judge.examination import Examination, RejectionError
from flbench._judge.job import NO_TIMER, Job
from flbench._problems import building
from flbench._problems.kernelbench import KernelBenchProblem
from flbench._problems.problem import Problem
from flbench._problems.solution import Solution

_REHEARSAL = """
import torch

class Model(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).relu()

def get_init_inputs():
    return [64, 64]

def get_inputs():
    return [torch.randn(64, 64)]
"""


def _target_architecture(capability: str | None) -> None:
    """From Hopper on, the newest instructions need the suffix."""
    if capability:
        suffix = "a" if float(capability) >= 9 else ""
        for name in ("TORCH_CUDA_ARCH_LIST", "TVM_FFI_CUDA_ARCH_LIST"):
            os.environ.setdefault(name, capability + suffix)


class Examiner:
    def __init__(self, announce: Callable[[str], None]) -> None:
        self.announce = announce
        self.device, self.seed = torch.device("cpu"), 0

    def start(self, settings: dict[str, Any], rehearses: bool) -> dict[str, Any]:
        """Gives the environment. A rehearsal has a GPU load the verifier's own kernels."""
        torch.set_grad_enabled(False)
        torch.set_float32_matmul_precision("highest")
        opened = bridge.call("open_lab", settings)
        self.device, self.seed = torch.device(opened["device"]), settings["seed"]
        environment: dict[str, Any] = opened["environment"]
        _target_architecture(environment.get("compute_capability"))
        if self.device.type == "cuda":
            torch.cuda.init()
        if rehearses:
            problem = KernelBenchProblem("rehearsal", _REHEARSAL)
            job = Job(problem, problem.cases({})[0], None, Path(), NO_TIMER)
            if reason := self.measure(job)["results"][0].get("reason"):
                raise ValueError(f"nothing can be judged on {self.device}: {reason}")
        return environment

    def check(self, timer: str) -> None:
        bridge.call("check_timer", timer)

    def build(
        self, problem: Problem, solution: Solution, folder: Path, capability: str | None
    ) -> str:
        """Compiles with no GPU in sight, in place of start(). Gives the compiler's errors, if any.
        Whatever else goes wrong may be for want of the GPU, and is left for measure() to find."""
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        _target_architecture(capability)
        if building.unsupported_reason(solution, torch.device("cuda" if capability else "cpu")):
            return ""
        try:
            shared = problem.names({}) if isinstance(problem, KernelBenchProblem) else {}
            building.load(solution, folder, {}, shared)
        except BaseException as error:
            if messages.is_build_error(error):
                print(messages.compiler_output(error))
                return f"it does not compile: {messages.described(error)}"
        return ""

    def measure(self, job: Job) -> dict[str, Any]:
        reply = Examination(job, self.device, self.seed, self.announce).run()
        own = [str(job.solution.file)] if job.solution and job.solution.file else []
        loaded = UserSources(own).new() if own and job.is_thorough else []
        reply["sources"] = [file for file in loaded if job.folder not in Path(file).parents]
        if self.device.type == "cuda" and reply["results"][0]["status"] in ("ok", "wrong"):
            gc.collect()
            torch.cuda.empty_cache()  # for the next process, which may start before this has gone
        return reply

    def profile(self, job: Job) -> None:
        examination = Examination(job, self.device, self.seed, self.announce)
        try:
            examination.ask_harness("profile", {"variant": job.variants[0]})
        except RejectionError as error:
            raise ValueError(error) from error


def serve(channel: socket.socket) -> None:
    dumps = json.dumps  # which a solution could replace
    pid = os.getpid()

    def send(message: dict[str, Any]) -> None:
        if os.getpid() != pid:  # a solution has forked, and both have returned
            os._exit(0)
        channel.sendall(dumps(message).encode() + b"\n")

    examiner = Examiner(lambda stage: send({"stage": stage}))
    calls = channel.makefile("rb")
    while calls.peek(1):
        method, args = pickle.load(calls)
        try:
            reply = {"value": getattr(examiner, method)(*args)}
        except ValueError as error:
            traceback.clear_frames(error.__traceback__)
            reply = {"bad_input": str(error)}
        send(reply)
