"""A vLLM worker that replaces the forward pass with the tokens of the request's `vllm_xargs.completion`.

With `vllm_xargs.repeat_interval`, it repeats them forever, and sleeps that many seconds before each.
"""

import time
from dataclasses import dataclass

import torch
from transformers import AutoTokenizer
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.kv_cache_interface import AttentionSpec
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

KV_CACHE_TOKEN_COUNT = 500_000


@dataclass
class Sequence:
    prompt_length: int
    completion_ids: list[int]
    repeat_interval: float

    def sample_tokens(self, computed_count):
        index = computed_count - self.prompt_length
        if index < 0:  # The prefill is not complete.
            return []
        time.sleep(self.repeat_interval)
        return [self.completion_ids[index % len(self.completion_ids)]]


class ScriptedWorker(WorkerBase):
    def init_device(self):
        self.device = torch.device("cpu")
        self.sequences = {}
        self.kv_spec = AttentionSpec(
            block_size=self.cache_config.block_size, num_kv_heads=1, head_size=8, dtype=torch.float16
        )

    def load_model(self, **_):
        self.tokenizer = AutoTokenizer.from_pretrained(self.model_config.tokenizer)

    def add_lora(self, lora_request):
        return True

    def get_kv_cache_layer_configs(self):
        return {"layers.0.attention": FullAttentionManager.layer_config(self.kv_spec)}

    def get_supported_kv_cache_layouts(self):
        return ["LBHNC"]

    def determine_available_memory(self):
        return KV_CACHE_TOKEN_COUNT // self.kv_spec.block_size * self.kv_spec.page_size_bytes

    def initialize_from_config(self, kv_cache_config):
        """The scheduler tracks the blocks; no tensor is allocated."""

    def compile_or_warm_up_model(self):
        return CompilationTimes(0.0, 0.0)

    def get_supported_tasks(self):
        return ("generate",)

    def create_sequence(self, request):
        script = request.sampling_params.extra_args or {}
        token_ids = self.tokenizer.encode(script.get("completion", "OK"), add_special_tokens=False)
        repeat_interval = script.get("repeat_interval", 0)
        if not repeat_interval:
            token_ids.append(self.tokenizer.eos_token_id)
        return Sequence(len(request.prompt_token_ids), token_ids, repeat_interval)

    def execute_model(self, scheduler_output):
        for request_id in scheduler_output.finished_req_ids:
            self.sequences.pop(request_id, None)
        cached = scheduler_output.scheduled_cached_reqs
        computed_counts = dict(zip(cached.req_ids, cached.num_computed_tokens, strict=True))
        for request in scheduler_output.scheduled_new_reqs:
            self.sequences[request.req_id] = self.create_sequence(request)
            computed_counts[request.req_id] = request.num_computed_tokens
        scheduled_counts = scheduler_output.num_scheduled_tokens
        sampled_ids = [
            self.sequences[request_id].sample_tokens(computed_counts[request_id] + scheduled_count)
            for request_id, scheduled_count in scheduled_counts.items()
        ]
        return ModelRunnerOutput(req_ids=list(scheduled_counts), sampled_token_ids=sampled_ids)
