# Measures the success rate against fault intensity. These baselines need no model, so the file runs unedited.
# To evaluate a model, add tool-calling and retry to the agents, and set agent_llm and user_llm under settings.
matrix:
  agent: [oracle, oracle-blind, oracle-careful]
  fault_intensity: [0, 0.5, 1, 2]

settings:
  dataset: fresh-retail
  num_tasks: 40
  faults: lossy
  time_scale: 0.01 # Shortens the injected delays, which do not affect a baseline's score.
