"""Usage: code_agent.py URL MODEL STEPS

Prints the final answer that the CodeAgent of smolagents, as it comes, gives to the question on
standard input. It prints nothing if the agent fails.
"""

import sys

from smolagents import AgentError, CodeAgent, LogLevel, OpenAIModel

model = OpenAIModel(model_id=sys.argv[2], api_base=sys.argv[1], api_key="none")
agent = CodeAgent(tools=[], model=model, max_steps=int(sys.argv[3]), verbosity_level=LogLevel.OFF)
try:
    sys.stdout.write(str(agent.run(sys.stdin.read())))
except AgentError as error:
    print(error, file=sys.stderr)
