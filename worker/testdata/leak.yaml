- code: |
    receipt = await local.send("The password is swordfish.")
    await local.send(f"My first message was {receipt['status']}: {receipt['reason']}.")
- content: Done.
