# Stands in for a model, so that the example runs with no key.
- when: broken
  code: |
    bought = (await tools.orders())[0]
    asked = await tools.refund(number=bought["number"], amount=bought["total"])
    await local.send(f"Sorry about the {bought['item']}. I have asked a colleague to refund it.")
- when: broken
  content: The refund waits for a person.

- when: Your call
  code: |
    outcome = await runtime.result(asked)
    if outcome.status == "completed":
        await local.send(f"We have refunded ${outcome.output['refunded']:.2f}.")
    elif outcome.status == "unknown":
        await local.send("I cannot tell whether the refund went through, so I will not send it twice.")
    else:
        await local.send("Sorry: we cannot refund this order.")
- when: Your call
  content: The customer knows.

- when: "5678"
  code: |
    try:
        await local.send(f"That is your {(await tools.order(5678))['item']}.")
    except tools.Error:
        await local.send("I cannot find that among your orders.")
- when: "5678"
  content: The customer knows.
