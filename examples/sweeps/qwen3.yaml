# Four sizes of Qwen3 × three agent strategies × two domains × 5 trials: 24 runs and 9,900 episodes.
#   taugrid sweep examples/sweeps/qwen3.yaml --backend docker    starts vLLM itself, on three 80 GB GPUs
#   taugrid sweep examples/sweeps/qwen3.yaml                     uses the running server at each api_base
models:
  qwen3-4b:
    model: hosted_vllm/Qwen/Qwen3-4B
    api_base: http://127.0.0.1:8001/v1
    max_concurrency: 64
    args: &sampling {temperature: 0, extra_body: {chat_template_kwargs: {enable_thinking: false}}}
    vllm: &one-gpu
      gpus: [2]
      args: --enable-auto-tool-choice --tool-call-parser hermes --reasoning-parser qwen3 --max-model-len 32768
  qwen3-8b:
    model: hosted_vllm/Qwen/Qwen3-8B
    api_base: http://127.0.0.1:8002/v1
    max_concurrency: 64
    args: *sampling
    vllm: *one-gpu
  qwen3-14b:
    model: hosted_vllm/Qwen/Qwen3-14B
    api_base: http://127.0.0.1:8003/v1
    max_concurrency: 64
    args: *sampling
    vllm: *one-gpu
  qwen3-32b: # The user in every run, and the agent in six.
    model: hosted_vllm/Qwen/Qwen3-32B
    api_base: http://127.0.0.1:8004/v1
    max_concurrency: 128
    args: *sampling
    vllm: {<<: *one-gpu, gpus: [0, 1]}

matrix:
  dataset: [tau1-retail, tau1-airline]
  agent_llm: [qwen3-4b, qwen3-8b, qwen3-14b, qwen3-32b]
  agent: [act, react, tool-calling]

settings:
  user_llm: qwen3-32b
  num_trials: 5
