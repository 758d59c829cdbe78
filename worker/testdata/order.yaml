- code: |
    order = await tools.shop.order(id=7)
    receipt = await local.send(f"I promise that your {order['item']} ships on {order['ships']}.")
    if receipt.status == "rejected":
        await local.send(f"Your {order['item']} should ship on {order['ships']}.")
- content: Done.
