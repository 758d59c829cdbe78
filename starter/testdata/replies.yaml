- code: |
    await local.send("I'll wait for the build.")
    await runtime.wait(reason="the build")
- code: await local.send("Deploying now.")
- content: Done.
- {when: "Condense:", content: They sleep a lot.}
- {when: "Give a title", content: The Long Nap}
- {when: loved, content: good}
- {when: broke, content: bad}
- when: the dose
  content: "Thought: I need the product.\nAction: calculator(\"70 * 7.5\")"
- when: the dose
  content: "Thought: That settles it.\nFinal Answer: 525 mg"
