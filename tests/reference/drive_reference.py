"""Run one τ¹ or τ² episode per line of stdin, in the Python environment that has them installed."""

import contextlib
import json
import sys


def run_tau1_episode(settings):
    import litellm
    from tau_bench.run import run
    from tau_bench.types import RunConfig

    # τ¹'s act, react and few-shot agents fail on a model that has no price.
    zero_cost_model = {
        "input_cost_per_token": 0,
        "output_cost_per_token": 0,
        "litellm_provider": "openai",
        "mode": "chat",
    }
    litellm.register_model({"agent": zero_cost_model})
    return run(RunConfig(model_provider="openai", user_model_provider="openai", **settings))[0].reward


def run_tau2_episode(settings):
    from tau2.data_model.simulation import TextRunConfig
    from tau2.runner import run_domain
    from tau2.user.user_simulator import DummyUser, UserSimulator

    # At the pinned commit, the runner passes this class arguments that it does not take.
    DummyUser.__init__ = lambda self, **_: UserSimulator.__init__(self, llm="unused")
    return run_domain(TextRunConfig(max_retries=0, **settings)).simulations[0].reward_info.reward


if __name__ == "__main__":
    for line in sys.stdin:
        edition, settings = json.loads(line)
        with contextlib.redirect_stdout(sys.stderr):
            reward = {"tau1": run_tau1_episode, "tau2": run_tau2_episode}[edition](settings)
        print(f"reward {reward}", flush=True)
