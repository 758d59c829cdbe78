# A coding agent. README.md has the commands.
model: scripted/replies.yaml # Needs no key. DORMOUSE_MODEL names a real one.

agents:
  coder:
    system: |
      You fix faults in the repository that you are given. See the test fail, find the cause, make the
      smallest change that fixes it, and run the whole suite. Then say what was wrong.
    cell_budget: 2m
    max_steps: 50
