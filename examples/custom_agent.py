"""A custom agent that lists its successful writes in the prompt, so that the model does not repeat them.

taugrid run --dataset fresh-retail --agent examples/custom_agent.py:Bookkeeper --agent-llm MODEL
"""

from taugrid import Model, Result, Turn, View, system


class Bookkeeper:
    """taugrid creates one instance per episode, so it may keep state."""

    def __init__(self, model: Model) -> None:
        self.model = model

    async def reply(self, view: View) -> Turn:
        changes = [
            message.tool
            for message in view.messages
            if isinstance(message, Result) and view.kinds.get(message.tool) == "write" and not message.error
        ]
        prompt = f"You work in customer service. Follow this policy.\n\n{view.policy}"
        if changes:
            prompt += f"\n\nChanges that you have already made: {', '.join(changes)}."
        return await self.model.chat([system(prompt), *view.chat()], view.tools)
