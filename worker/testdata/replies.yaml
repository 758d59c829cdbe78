- code: |
    receipt = await local.send("The password is swordfish.")
    await local.send(f"My first message was {receipt['status']}: {receipt['reason']}.")
- content: Done.
- when: order 7
  code: |
    order = await tools.shop.order(id=7)
    receipt = await local.send(f"I promise that your {order['item']} ships on {order['ships']}.")
    if receipt.status == "rejected":
        await local.send(f"Your {order['item']} should ship on {order['ships']}.")
- when: order 7
  content: Done.
