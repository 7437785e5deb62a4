# Compares a base model with its LoRA adapter across user personas. One vLLM server serves both.
models:
  base:
    model: hosted_vllm/Qwen/Qwen3-8B
    api_base: http://127.0.0.1:8001/v1
    max_concurrency: 64
    args: &sampling {temperature: 0, extra_body: {chat_template_kwargs: {enable_thinking: false}}}
    vllm:
      gpus: [2]
      args: --enable-auto-tool-choice --tool-call-parser hermes --reasoning-parser qwen3 --max-lora-rank 64
  tuned:
    base: base
    lora: your-name/your-adapter # A hub id, or a directory such as ./adapter.
  customer:
    model: hosted_vllm/Qwen/Qwen3-32B
    api_base: http://127.0.0.1:8004/v1
    max_concurrency: 64
    args: *sampling
    vllm: {gpus: [0, 1], args: --reasoning-parser qwen3}

matrix:
  dataset: [fresh-retail, fresh-airline]
  agent_llm: [base, tuned]
  persona: [none, upset, typos]

settings:
  task_split_name: test
  user_llm: customer
  num_trials: 4

budget:
  tokens: 500_000_000
