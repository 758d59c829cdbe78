# Stands in for a model.
- when: order 1234
  code: |
    order = await tools.crm.order(id=1234)
    refund = await tools.crm.refund(id=1234, amount=order["total"])
    await runtime.wait(reason="leave to refund")

- when: Your call
  code: |
    outcome = await runtime.result(refund)
    if outcome.output:
        news = f"Sorry about the {order['item']}, {order['name']}. We refunded ${outcome.output['refunded']}"
        receipt = await local.send(f"{news} to card {order['card']}.")  # A rule rejects this one.
        print(receipt.status, receipt.reason)
        await local.send(f"{news} to your card.")
    else:
        await local.send(f"Sorry, {order['name']}: we cannot refund this order.")
- when: Your call
  content: My reply waits for a person.

- when: Your message
  content: The ticket is done.
