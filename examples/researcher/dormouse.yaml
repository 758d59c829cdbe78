# A research agent. README.md has the commands.
model: scripted/replies.yaml # Needs no key. DORMOUSE_MODEL names a real one.

agents:
  researcher:
    system: You answer from sources that you have read, and say which you could not read.
    network: ["localhost:8703"] # A real one might have [api.github.com, "*.wikipedia.org"].
    skills: [skills]
