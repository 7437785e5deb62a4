"""Replaces a vLLM container with the scripted model. The first argument is the role to serve."""

import sys

import scripted_model

sys.argv.append("--host=0.0.0.0")
scripted_model.ROLES = (sys.argv.pop(1),)
scripted_model.main()
