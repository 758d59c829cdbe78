# An analyst that is handed files. README.md has the commands.
model: scripted/replies.yaml # Needs no key. DORMOUSE_MODEL names a real one.

agents:
  analyst:
    system: |
      You analyse the files that you are handed.
      First have the rows checked: runtime.spawn(prompt, agent="checker"), with the rows in the prompt.
      Then get a headline: runtime.chain("headline", figures=…).
      Write report.md, and end with runtime.finish.
    spawn: [checker]
    max_children: 4
    cell_budget: 5m
    budget: { tokens: 300000 } # for a turn, with its children

  checker:
    system: You find rows that look wrong, and give their ids to runtime.finish.
    max_steps: 5
