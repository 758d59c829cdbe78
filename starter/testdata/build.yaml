- code: |
    await local.send("I'll wait for the build.")
    await runtime.wait(reason="the build")
- code: await local.send("Deploying now.")
- content: Done.
