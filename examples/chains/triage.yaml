# Sorts a support ticket and drafts a reply, side by side, and then writes a note for the team.
name: triage
description: Sort a ticket, draft a reply, and brief the team
tasks:
  - template:
      name: sort
      description: Sort the ticket
      user_prompt_default: "Classify this support ticket: {ticket}"
      options: {temperature: 0}
    result_schema:
      type: object
      properties:
        topic: {enum: [billing, bug, question]}
        urgent: {type: boolean}
      required: [topic, urgent]
      additionalProperties: false

  - needs: [] # It needs nothing, so it starts at once.
    template:
      name: reply
      description: Draft a reply
      system_prompt_default: You answer customers in two friendly sentences.
      user_prompt_default: "Reply to this ticket: {ticket}"

  - needs: [sort, reply]
    template:
      name: brief
      description: Brief the team
      user_prompt_default: |
        Write a one-line note for the support team.
        The ticket was sorted as {sort_Result}, and we replied: {reply_Result}
