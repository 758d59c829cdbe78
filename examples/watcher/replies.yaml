# Stands in for a model, so that the example runs with no key.
- when: Keep the shop up
  code: |
    async def health():
        return (await tools.shop.get("/health"))["json"]

    async def down():
        return not (await health())["healthy"]

    async def watch():
        await runtime.wait(reason="the shop to go down", until=down, every=1)

    await local.send("I am watching the shop.")
    await watch()

- when: Woken by the wait's condition
  code: |
    restart = await tools.shop.post("/restart")
    await runtime.wait(reason="leave to restart the shop")

- when: Your call
  code: |
    outcome = await runtime.result(restart)
    if await down():
        await local.send(f"The shop is still down. The restart was {outcome.status}.")
        await runtime.wait(reason="instructions")
    await local.send(f"The shop is back, after a restart that {outcome.by} approved.")
    await watch()

- when: alertname
  code: |
    await local.send(f"An alert came. The shop is {'down' if await down() else 'healthy'}.")
    await watch()

- when: Write the daily report
  code: |
    await local.send(f"Daily report. Restarts so far: {(await health())['restarts']}.")
    await watch()
